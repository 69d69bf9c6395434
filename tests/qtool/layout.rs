//! The rules of docs/architecture.md that the compiler does not enforce, checked on the source text.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;

use crate::support::project_file;

/// A module may use only those on later lines.
const LAYERS: &[&[&str]] = &[
    &["cli", "fuzz"],
    &["report"],
    &["release", "bench"],
    &["quantize", "inspect", "eval", "edit", "verify"],
    &["round", "check"],
    &["calibrate"],
    &["forward"],
    &["transform", "import"],
    &["runner"],
    &["arch", "gpu"],
    &["ops", "interpreter"],
    &["model"],
    &["format"],
    &["output"],
    &["base"],
    &["error"],
];

type Module = Vec<String>;

/// Each file's code without comments or tests, by its module's path.
fn sources() -> BTreeMap<Module, String> {
    fn walk(folder: &Path, module: &[String], found: &mut BTreeMap<Module, String>) {
        for path in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            let stem = path.file_stem().unwrap().to_str().unwrap().to_owned();
            let own = if stem == "mod" { module.to_vec() } else { [module, std::slice::from_ref(&stem)].concat() };
            if stem == "tests" {
                continue;
            } else if path.is_dir() {
                walk(&path, &own, found);
            } else if path.extension().unwrap() == "rs" && !["mutants", "lib", "main"].contains(&stem.as_str()) {
                let text = std::fs::read_to_string(&path).unwrap();
                let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
                found.insert(
                    own,
                    code.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n"),
                );
            }
        }
    }
    let mut found = BTreeMap::new();
    walk(&project_file("src"), &[], &mut found);
    found
}

/// `a::{b, c::d}` as `a::b` and `a::c::d`.
fn flatten(tree: &str) -> Vec<String> {
    static INNERMOST: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"([\w:]*)\{([^{}]*)\}").unwrap());
    let mut text = tree.to_owned();
    while let Some(group) = INNERMOST.captures(&text) {
        let paths = group[2].split(',').map(str::trim).filter(|item| !item.is_empty());
        let paths: Vec<_> = paths.map(|item| format!("{}{item}", &group[1])).collect();
        text = text.replacen(&group[0], &paths.join(","), 1);
    }
    text.split(',').map(|path| path.split(" as ").next().unwrap().trim().to_owned()).collect()
}

/// The file that defines what `path` names in `from`, through re-exports; none for another crate's item.
fn resolve(sources: &BTreeMap<Module, String>, from: &Module, path: &str) -> Option<Module> {
    let mut module = from.clone();
    for (index, part) in path.split("::").enumerate() {
        let child = [&module[..], &[part.to_owned()]].concat();
        match part {
            "crate" => module.clear(),
            "super" => drop(module.pop()),
            "self" | "*" => {}
            _ if sources.contains_key(&child) => module = child,
            _ if index == 0 => return None,
            _ => {
                let imports = imports(sources.get(&module)?);
                let mut paths = imports.iter().map(|(path, _)| path);
                let by_name = paths.clone().find(|path| path.ends_with(&format!("::{part}")));
                let defines = |glob: &&String| {
                    let file = glob.ends_with('*').then(|| resolve(sources, &module, glob)).flatten();
                    file.is_some_and(|file| sources[&file].contains(&format!(" {part}")))
                };
                let import = by_name.or_else(|| paths.find(defines));
                return import.and_then(|path| resolve(sources, &module, path)).or(Some(module));
            }
        }
    }
    Some(module)
}

/// Each path that a file imports, and whether it is re-exported.
fn imports(code: &str) -> Vec<(String, bool)> {
    static STATEMENT: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?m)^ *(pub(?:\(\w+\))? )?use ([^;]+);").unwrap());
    let paths = |found: regex::Captures<'_>| {
        let is_public = found.get(1).is_some();
        flatten(&found[2]).into_iter().map(move |path| (path, is_public))
    };
    STATEMENT.captures_iter(code).flat_map(paths).collect()
}

/// The files that each file uses. A re-export counts only if the file itself uses the item too.
fn dependencies() -> BTreeMap<Module, BTreeSet<Module>> {
    let (sources, inline) = (sources(), Regex::new(r"\b[a-z_]+(::\w+)+").unwrap());
    let statement = Regex::new(r"(?m)^ *(pub(\([\w :]+\))? )?(use|mod) [^;{]+(\{[^;]*)?;").unwrap();
    let of_file = |(module, code): (&Module, &String)| {
        let body = statement.replace_all(code, "");
        let words: BTreeSet<_> = body.split(|letter: char| !letter.is_alphanumeric() && letter != '_').collect();
        let is_used =
            |(path, is_public): &(String, bool)| !is_public || words.contains(path.rsplit("::").next().unwrap());
        let imported = imports(code).into_iter().filter(is_used).map(|(path, _)| path);
        let paths = imported.chain(inline.find_iter(&body).map(|found| found.as_str().to_owned()));
        let used = paths.filter_map(|path| resolve(&sources, module, &path));
        (module.clone(), used.filter(|used| used != module && sources.contains_key(used)).collect())
    };
    sources.iter().map(of_file).collect()
}

#[test]
fn modules_use_only_lower_ones_and_no_files_form_a_circle() {
    let uses = dependencies();
    assert!(
        uses[&vec!["quantize".to_owned(), "sources".to_owned()]]
            .contains(&vec!["model".to_owned(), "imatrix".to_owned()])
    );
    let layer = |module: &Module| LAYERS.iter().position(|line| line.contains(&module[0].as_str())).unwrap();
    for (module, used) in &uses {
        for other in used.iter().filter(|other| other[0] != module[0]) {
            assert!(layer(other) > layer(module), "{module:?} uses {other:?}");
        }
    }
    let reaches_itself = |start: &&Module| {
        let (mut seen, mut next) = (BTreeSet::new(), Vec::from_iter(&uses[*start]));
        while let Some(module) = next.pop() {
            next.extend(seen.insert(module).then(|| &uses[module]).into_iter().flatten());
        }
        seen.contains(start)
    };
    let on_circles = Vec::from_iter(uses.keys().filter(reaches_itself).map(|module| module.join("/")));
    assert!(on_circles.is_empty(), "these files import each other in a circle: {on_circles:?}");
}

#[track_caller]
fn assert_only_in(pattern: &str, allowed: &[&str]) {
    let (pattern, mut in_allowed) = (Regex::new(pattern).unwrap(), false);
    for (module, code) in sources() {
        let (name, Some(found)) = (module.join("/"), pattern.find(&code)) else { continue };
        assert!(allowed.iter().any(|start| name.starts_with(start)), "{name} has {:?}", found.as_str());
        in_allowed = true;
    }
    assert!(in_allowed, "the pattern finds nothing");
}

#[test]
fn only_the_families_and_llama_quantizes_rules_spell_a_layers_tensors() {
    let names = r"blk\.|attn_(q|k|v|qkv|output|norm)\b|ffn_(up|gate|down|norm)|_exps|self_attn";
    // The examples in --help name a tensor as a user would.
    assert_only_in(names, &["arch/", "quantize/plan/preset", "cli/inspect"]);
}

#[test]
fn only_runners_ask_which_op_it_is() {
    let names = "Op::(Dequant|Matvec|Swiglu|Scores|Matmul|Experts|GetRows|Attention|SetRows)";
    assert_only_in(&format!(r"(==|!=|\|) {names}|{names}( =>| \||, [\w:]+\) =>)"), &["gpu/builtin", "gpu/tuning"]);
    assert_only_in("OpShape::[A-Z]", &["gpu/builtin", "gpu/tuning", "runner/"]);
}

#[test]
fn the_library_names_no_flag() {
    // A plan's reasons are part of the JSON, where an option goes by its flag. llama-perplexity's flags are not qtool's.
    assert_only_in(r#"[" `]--[a-z]"#, &["cli", "report", "quantize/plan/reason", "eval/llama_perplexity"]);
}

#[test]
fn only_what_must_serve_unknown_families_takes_a_role_from_a_name() {
    assert_only_in("Role::from_name", &["arch/", "quantize/plan/", "inspect/summary"]);
}

#[test]
fn only_the_command_line_knows_of_best() {
    assert_only_in(r"\bis_best\b|\w\.best\b|\bbest: bool", &["cli/"]);
}
