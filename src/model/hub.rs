//! Hugging Face's addresses, logins and rate limits, as huggingface_hub has them.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

pub const HUB: &str = "https://huggingface.co";
/// The Hub counts requests in windows of five minutes.
const LONGEST_WINDOW: Duration = Duration::from_secs(300);

pub fn endpoint() -> String {
    variable("HF_ENDPOINT").unwrap_or(HUB.into()).trim_end_matches('/').into()
}

/// From the environment, or from the file that `hf auth login` writes.
pub fn token() -> Option<String> {
    let from_file = || {
        let cache =
            || variable("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".cache")));
        let home = || variable("HF_HOME").map(PathBuf::from).or_else(|| Some(cache()?.join("huggingface")));
        let path = variable("HF_TOKEN_PATH").map(PathBuf::from).or_else(|| Some(home()?.join("token")))?;
        let token = std::fs::read_to_string(path).ok()?;
        let is_disabled = variable("HF_HUB_DISABLE_IMPLICIT_TOKEN")
            .is_some_and(|flag| ["1", "ON", "YES", "TRUE"].contains(&&*flag.to_uppercase()));
        Some(token.trim().to_owned()).filter(|token| !token.is_empty() && !is_disabled)
    };
    variable("HF_TOKEN").or_else(|| variable("HUGGING_FACE_HUB_TOKEN")).or_else(from_file)
}

/// From `[TYPE/]OWNER/REPO[@REVISION]/FILE`.
pub fn path_of(name: &str) -> io::Result<String> {
    let (kind, name) = match name.split_once('/') {
        Some(("models", rest)) => (String::new(), rest),
        Some((kind @ ("datasets" | "spaces"), rest)) => (format!("{kind}/"), rest),
        _ => (String::new(), name),
    };
    // These two kinds of revision have slashes in them.
    let pattern = r"^([^/@]+/[^/@]+)(?:@(refs/pr/\d+|refs/convert/[\w.-]+|[^/]+))?/(.+)$";
    let parts = regex::Regex::new(pattern).expect("the pattern is valid").captures(name);
    let parts = parts.ok_or_else(|| io::Error::other("name one file, as in hf://OWNER/REPO/FILE.gguf"))?;
    let revision = parts.get(2).map_or("main", |revision| revision.as_str()).replace('/', "%2F");
    Ok(format!("{kind}{}/resolve/{revision}/{}", &parts[1], &parts[3]))
}

/// Whether it is a valid `OWNER/NAME`, or `NAME` as the oldest repositories have.
pub fn is_repository(id: &str) -> bool {
    let part = r"[[:word:]]([[:word:].-]{0,94}[[:word:]])?";
    let has_the_form = regex::Regex::new(&format!("^({part}/)?{part}$")).expect("the pattern is valid").is_match(id);
    has_the_form && !id.contains("--") && !id.contains("..") && !id.ends_with(".git")
}

/// From a `RateLimit` header, such as `"resolvers";r=0;t=55`: how long until requests are taken again.
pub fn rate_limit_wait(header: &str) -> Option<Duration> {
    let mut parameters = header.split(';').filter_map(|part| part.split_once('='));
    let (_, seconds) = parameters.find(|(name, _)| name.trim() == "t")?;
    Some(Duration::from_secs(seconds.trim().parse().ok()?).min(LONGEST_WINDOW) + Duration::from_secs(1))
}

fn variable(name: &str) -> Option<String> {
    Some(std::env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The right sides are huggingface_hub 2.9's.
    #[test]
    fn addresses_and_limits_are_read_as_huggingface_hub_reads_them() {
        for (name, path) in [
            ("a/b/m.gguf", "a/b/resolve/main/m.gguf"),
            ("models/a/b@v1/q/m@2.gguf", "a/b/resolve/v1/q/m@2.gguf"),
            ("a/b@refs/pr/3/m.gguf", "a/b/resolve/refs%2Fpr%2F3/m.gguf"),
            ("a/b@my%2Fbranch/m.gguf", "a/b/resolve/my%2Fbranch/m.gguf"),
            ("datasets/a/b@refs/convert/x-1/m.gguf", "datasets/a/b/resolve/refs%2Fconvert%2Fx-1/m.gguf"),
        ] {
            assert_eq!(path_of(name).unwrap(), path);
        }
        assert!(path_of("models/a/b").is_err());
        assert_eq!(rate_limit_wait(r#""api"; r = 0; t = 55"#), Some(Duration::from_secs(56)));
    }
}
