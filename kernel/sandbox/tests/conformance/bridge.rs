//! The bridge: what a native guest's HTTP clients can reach through it, and that they reach no more.

use std::time::Duration;

use coevo_core::abi::Status;
use coevo_core::dispatch::Event;
use coevo_core::service::sandbox::Program;
use coevo_sandbox::Settings;
use coevo_testkit::WebServer;
use serde_json::{Value, json};

use crate::rig::{Check, Rig, call, sandboxes};

on!(native:
    each_api_is_answered_whole_or_streamed,
    the_bridge_opens_nothing_else,
    bridged_requests_count_against_the_limits,
    a_slow_model_times_no_client_out,
    a_solver_gets_no_reply_from_the_bridge,
    a_coding_agents_loopback_leads_only_to_its_own_guest,
);
on!(python: a_guest_that_tries_the_network_is_told_why_it_cannot);

fn client(function: &str, args: Value) -> Program {
    call(include_str!("../guests/client.py"), function, args)
}

fn hello() -> Value {
    json!({"model": "any-name", "messages": [{"role": "user", "content": "hello"}]})
}

async fn each_api_is_answered_whole_or_streamed(rig: Rig) {
    for (path, mut body, last_event) in [
        ("/chat/completions", hello(), "data: [DONE]"),
        (
            "/responses",
            json!({"input": "hello"}),
            "response.completed",
        ),
        ("/messages", hello(), "message_stop"),
    ] {
        for is_streamed in [false, true] {
            body["stream"] = is_streamed.into();
            let (outcome, trace) = rig.traced(client("post", json!([path, body]))).await;
            let answer = outcome.ok().output.to_value();
            let text = answer[1].as_str().unwrap();
            assert!(answer[0] == 200 && text.contains("\"HELLO\""), "{answer}");
            assert_eq!(text.contains(last_event), is_streamed, "{text}");
            assert!(matches!(&trace[..], [Event::Chat { model, .. }] if model == "executor"));
        }
    }
}

async fn the_bridge_opens_nothing_else(rig: Rig) {
    let outside = WebServer::start(|_| WebServer::response(200, "", "secret"));
    let endings = rig.run(client("ways_out", json!([outside.port]))).await;
    let expected = json!({
        "proxy": 404, "tunnel": 501, "host": 404, "image": 400, "hosted tool": 400,
        "socket": "refused", "unpatched": "refused", "reconnect": "refused",
    });
    assert_eq!(endings.ok().output.to_value(), expected);
    assert_eq!((outside.connections(), rig.requests()), (0, 0));
}

async fn bridged_requests_count_against_the_limits(mut rig: Rig) {
    let many = || client("post_all", json!(["/chat/completions", hello(), 5]));
    rig.limits.calls = 3;
    let outcome = rig.run(many()).await;
    outcome.ends(Status::OverBudget, "limits.calls");
    assert_eq!(rig.requests(), 3);
    rig.limits.calls = 16;
    rig.limits.tokens = 40;
    let outcome = rig.run(many()).await;
    outcome.ends(Status::OverBudget, "limits.tokens");
}

async fn a_slow_model_times_no_client_out(rig: Rig) {
    for program in [
        client("post", json!(["/chat/completions", hello(), 0.1])),
        client("post_without_blocking", json!([hello(), 3])),
    ] {
        let wait = tokio::time::sleep(Duration::from_secs(4));
        let outcome = rig.while_model_waits(rig.run(program), wait).await;
        assert!(outcome.ok().output.to_string().contains("HELLO"));
    }
}

async fn a_solver_gets_no_reply_from_the_bridge(rig: Rig) {
    let ask = format!("print(post('/chat/completions', {})[0])", hello());
    let source = format!("{}\n{ask}", include_str!("../guests/client.py"));
    let ran = rig.probe("run", source).await.ok().output.to_value();
    assert_eq!((ran, rig.requests()), (json!(["ok", "403\n"]), 0));
}

async fn a_guest_that_tries_the_network_is_told_why_it_cannot(rig: Rig) {
    let outside = WebServer::start(|_| String::new());
    let source = format!(
        "import urllib.request\ndef solve(item): urllib.request.urlopen('{}')",
        outside.url()
    );
    let outcome = rig.harness(&source).await;
    outcome.ends(Status::Error, "a sandbox has no network");
    assert_eq!(outside.connections(), 0);
}

/// The child is a plain Python, whose sockets are the system's own.
async fn a_coding_agents_loopback_leads_only_to_its_own_guest(mut rig: Rig) {
    rig.sandboxes = sandboxes(Settings {
        has_loopback: true,
        ..rig.settings.clone()
    });
    let source = r#"
import os, socket, subprocess, sys
CHILD = """
import socket, sys
own, outside = (("127.0.0.1", int(port)) for port in sys.argv[1:])
def datagram(): socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", outside)
def fast_open(): socket.socket().sendto(b"x", getattr(socket, "MSG_FASTOPEN", 0), outside)
def reconnect(): first.connect(outside); first.sendall(b"x")
first = socket.create_connection(own)
first.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
first.sendall(b"own")
for attempt in (lambda: socket.create_connection(outside), datagram, fast_open, reconnect):
    try: attempt()
    except OSError: pass
"""
def main(outside):
    port = os.environ["COEVO_LOOPBACK_PORT"]
    passed = os.environ.get("COEVO_LOOPBACK_DESCRIPTOR")
    source = socket.socket(fileno=int(passed)) if passed else socket.create_server(("127.0.0.1", int(port)))
    subprocess.run([sys.executable, "-c", CHILD, port, str(outside)], check=True)
    connection = socket.socket(fileno=socket.recv_fds(source, 1, 1)[1][0]) if passed else source.accept()[0]
    return connection.recv(3).decode()
"#;
    let outside = WebServer::start(|_| String::new());
    let datagrams = std::net::UdpSocket::bind(("127.0.0.1", outside.port)).unwrap();
    datagrams.set_nonblocking(true).unwrap();
    let outcome = rig.run(call(source, "main", json!([outside.port]))).await;
    assert_eq!(outcome.ok().output.to_value(), "own");
    assert_eq!(outside.connections(), 0);
    assert!(datagrams.recv(&mut [0]).is_err());
}
