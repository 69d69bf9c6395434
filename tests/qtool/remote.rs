//! Reading a model from a server on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::sync::{Arc, Mutex};

use crate::support::models::{Shape, TINY};
use crate::support::{Run, Scratch, assert_says, types};

const TOKEN: &str = "hf_secret";

/// A request's lines, and how many bytes of a file it was sent.
type Log = Arc<Mutex<Vec<(String, usize)>>>;

struct Server {
    port: u16,
    log: Log,
}

impl Server {
    /// It serves the scratch folder. The first part of a path says how.
    fn start(scratch: &Scratch) -> Self {
        let (listener, log) = (TcpListener::bind("127.0.0.1:0").unwrap(), Log::default());
        let (port, folder, shared) = (listener.local_addr().unwrap().port(), scratch.path("."), Arc::clone(&log));
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
                let request = Vec::from_iter(lines).join("\n");
                let earlier = shared.lock().unwrap().len();
                let (head, body) = reply(&request, &folder, port, earlier);
                shared.lock().unwrap().push((request.clone(), body.len()));
                let head = format!("HTTP/1.1 {head}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
                let sent = if request.contains("/flaky/") && earlier == 2 { body.len() / 2 } else { body.len() };
                let _ = stream.write_all(&[head.as_bytes(), &body[..sent]].concat());
            }
        });
        Self { port, log }
    }

    /// `URL` in the arguments stands for this server. Also returns the requests that were made.
    fn run(&self, scratch: &Scratch, arguments: &str, variables: &[(&str, &str)]) -> (Run, Vec<(String, usize)>) {
        let url = format!("http://127.0.0.1:{}", self.port);
        let mut command = scratch.command(&arguments.replace("URL", &url));
        command.env_clear().env("HF_ENDPOINT", format!("{url}/"));
        let run = command.envs(variables.iter().map(|(name, value)| (name, value.replace("URL", &url)))).output();
        (run.unwrap().into(), std::mem::take(&mut self.log.lock().unwrap()))
    }
}

fn reply(request: &str, folder: &Path, port: u16, earlier: usize) -> (String, Vec<u8>) {
    let path = request.split([' ', '?']).nth(1).unwrap();
    let (mode, name) = (path.split('/').nth(1).unwrap_or_default(), path.rsplit('/').next().unwrap());
    let (contents, plain) = (std::fs::read(folder.join(name)), |status: &str| (status.to_owned(), Vec::new()));
    match (mode, contents) {
        (_, Err(_)) => plain("404 Not Found"),
        ("gated", _) if !request.contains(TOKEN) => plain("401 Unauthorized"),
        ("gated", _) => plain(&format!("302 Found\r\nLocation: http://localhost:{port}/plain/{name}?signed")),
        ("down", _) => plain("503 Unavailable\r\nRetry-After: 0"),
        ("flaky", _) if earlier == 0 => plain("429 Slow down\r\nRetry-After: 0"),
        ("whole", Ok(contents)) => ("200 OK".into(), contents),
        (_, Ok(contents)) => {
            let range = request.split_once("bytes=").unwrap().1.lines().next().unwrap().split_once('-').unwrap();
            let [first, last] = [range.0, range.1].map(|byte| byte.parse::<usize>().unwrap().min(contents.len() - 1));
            let (tag, bytes) = (if mode == "changing" { earlier } else { 0 }, contents.len());
            (
                format!("206 Partial\r\nContent-Range: bytes {first}-{last}/{bytes}\r\nETag: \"{tag}\""),
                contents[first..=last].into(),
            )
        }
    }
}

#[test]
fn a_header_of_any_size_costs_at_most_twice_its_bytes_and_ten_requests() {
    for (layers, words) in [(1, 0), (80, 0), (2, 3000), (32, 400_000)] {
        let words = Vec::from_iter((0..words).map(|word| format!("word{word}").into_bytes()));
        let model = Shape { layers, ..TINY }.hollow().array("tokenizer.ggml.tokens", 8, &words);
        let scratch = Scratch::with(&model.array("tokenizer.ggml.merges", 8, &words));
        let (run, requests) =
            Server::start(&scratch).run(&scratch, "inspect URL/plain/in.gguf --json --filter embd", &[]);
        let report = run.exits(0).json();
        assert_eq!(report, scratch.json("inspect in.gguf --filter embd"));
        let (header, sent) =
            (report["tensors"][0]["offset"].as_u64().unwrap(), requests.iter().map(|(_, bytes)| *bytes as u64));
        assert!(requests.len() <= 10 && sent.sum::<u64>() <= 2 * header, "{header}: {requests:?}");
    }
}

#[test]
fn shards_types_and_dry_runs_come_from_the_hub_and_the_token_goes_there_alone() {
    let scratch = Scratch::with(&TINY.random());
    let written = scratch.json("quantize in.gguf m.gguf --to q4_k_m --split-max-tensors 12");
    let (server, token) = (Server::start(&scratch), [("HF_TOKEN", TOKEN)]);
    let (run, requests) =
        server.run(&scratch, "quantize in.gguf --json --like hf://gated/repo@v1/m-00002-of-00002.gguf", &token);
    assert_eq!(types(&run.exits(0).json()), types(&written));
    assert_says(&requests[0].0, &["/gated/repo/resolve/v1/m-00002-of-00002.gguf"]);
    assert!(
        requests.iter().all(|(request, _)| request.contains(TOKEN) != request.contains("localhost")),
        "{requests:?}"
    );

    let (run, _) = server.run(&scratch, "quantize hf://plain/repo/in.gguf --to q4_k_m --dry-run --json", &[]);
    assert_eq!(run.exits(0).json(), {
        let mut local = scratch.json("quantize in.gguf --to q4_k_m --dry-run");
        local["input"] = "hf://plain/repo/in.gguf".into();
        local
    });
    let elsewhere =
        format!("inspect http://localhost:{}/plain/m-00001-of-00002.gguf?download=true --check", server.port);
    let (run, requests) = server.run(&scratch, &elsewhere, &token);
    assert_says(&run.exits(0).stdout, &["2 files"]);
    assert!(!requests.iter().any(|(request, _)| request.contains(TOKEN)));
}

#[test]
fn each_way_that_a_server_fails_has_its_message_and_a_passing_fault_none() {
    let scratch = Scratch::with(&TINY.random());
    let server = Server::start(&scratch);
    for (command, token, words, most_requests) in [
        ("inspect URL/whole/in.gguf", "", "ignores range requests", 1),
        ("inspect URL/changing/in.gguf", "", "changed on the server", 2),
        ("inspect URL/plain/none.gguf", TOKEN, "no such file", 1),
        ("inspect URL/down/in.gguf", "", "503", 4),
        ("inspect hf://gated/repo/in.gguf", "", "set HF_TOKEN", 1),
        ("inspect hf://gated/repo/in.gguf", "hf_wrong", "HF_TOKEN or login may not read it", 1),
        ("inspect hf://gated/repo/in.gguf", "hf_wrong\u{1}", "in.gguf", 0),
        ("inspect hf://gated/repo", "", "OWNER/REPO/FILE", 0),
        ("quantize URL/plain/in.gguf --to q8_0", "", "only a dry run", 0),
        ("edit URL/plain/in.gguf --set name=x", "", "download it", 0),
    ] {
        let (run, requests) = server.run(&scratch, command, &[("HF_TOKEN", token)]);
        let said = run.exits(2).stderr;
        assert_says(&said, &[words]);
        assert!(!said.contains("hf_") && requests.len() == most_requests, "{said}: {requests:?}");
    }
    server.run(&scratch, "inspect URL/flaky/in.gguf --check", &[]).0.exits(0);
}

#[test]
fn the_proxy_variables_are_honoured() {
    let scratch = Scratch::with(&TINY.random());
    let server = Server::start(&scratch);
    let command = format!("inspect http://localhost:{}/plain/in.gguf", server.port);
    let (_, requests) = server.run(&scratch, &command, &[("HTTP_PROXY", "URL")]);
    assert!(
        requests[0].0.starts_with("CONNECT localhost") || requests[0].0.starts_with("GET http://localhost"),
        "{requests:?}"
    );
    let (run, requests) = server.run(&scratch, &command, &[("HTTP_PROXY", "URL"), ("NO_PROXY", "localhost")]);
    assert!(run.code == Some(0) && requests[0].0.starts_with("GET /plain"));
}
