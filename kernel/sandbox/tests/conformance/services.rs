//! `[services]`: a task's scripts reach the listed server and no other, and no other guest does.

use std::sync::Arc;

use coevo_core::dispatch::Caller;
use coevo_core::service::journal::Scratch;
use coevo_core::service::web::WebService;
use coevo_core::web::WebServices;
use coevo_endpoints::{HttpService, ServiceSettings};
use coevo_testkit::WebServer;
use serde_json::{Value, json};

use crate::rig::{Check, Rig, call};

on!(python: a_script_reaches_only_the_listed_service, a_harness_and_its_solver_reach_no_service);

const SCRIPT: &str = "import coevo
def ask(service, path, options):
    try:
        reply = coevo.request(service, path, **options)
        return [reply.status, reply.text]
    except coevo.HostError as error:
        return type(error).__name__";

/// Makes `/api` of `server` the service `orders`.
fn list_service(rig: &mut Rig, server: &WebServer) {
    let settings = ServiceSettings {
        url: format!("{}/api", server.url()),
        ..ServiceSettings::default()
    };
    let service: Arc<dyn WebService> = Arc::new(HttpService::new("orders", &settings).unwrap());
    let by_name = [("orders".into(), Some(service))].into();
    rig.web = WebServices::new(by_name, Arc::new(Scratch::default())).into();
}

async fn ask(rig: &Rig, service: &str, path: &str, options: Value) -> Value {
    let program = call(SCRIPT, "ask", json!([service, path, options]));
    rig.run(program).await.ok().output.to_value()
}

async fn a_script_reaches_only_the_listed_service(mut rig: Rig) {
    let outside = WebServer::start(|_| WebServer::response(200, "", "secret"));
    let redirect = format!("location: {}/\r\n", outside.url());
    let orders = WebServer::start(move |request| match request.path.as_str() {
        "/api/moved" => WebServer::response(307, &redirect, ""),
        "/api/huge" => WebServer::response(200, "", &"x".repeat(5 << 20)),
        "/api/crash" => String::new(),
        path => WebServer::response(
            200,
            "",
            &format!("{} {path} {}", request.method, request.body),
        ),
    });
    list_service(&mut rig, &orders);
    rig.caller = Caller::Script {
        service_label: "item".into(),
    };
    let host = format!("127.0.0.1:{}", outside.port);
    let none = || json!({});
    let post = json!({"json": [1], "params": {"q": "a&b"}});
    for (path, options, expected) in [
        ("/7", post, json!([200, "POST /api/7?q=a%26b [1]"])),
        ("/moved", none(), json!([307, ""])),
        ("/huge", none(), json!("Failed")),
        ("/crash", none(), json!("Failed")),
        ("/../admin", none(), json!("Invalid")),
        (&outside.url(), none(), json!("Invalid")),
        (&format!("@{host}/"), none(), json!("Invalid")),
        (
            &format!("//{host}"),
            none(),
            json!([200, format!("GET /api//{host} ")]),
        ),
        ("/", json!({"headers": {"Host": host}}), json!("Invalid")),
        ("/", json!({"method": "CONNECT"}), json!("Invalid")),
    ] {
        assert_eq!(ask(&rig, "orders", path, options).await, expected, "{path}");
    }
    assert_eq!(ask(&rig, &outside.url(), "/", none()).await, "Denied");
    assert_eq!(outside.connections(), 0);
    assert!(
        orders
            .requests()
            .iter()
            .all(|it| it.path.starts_with("/api"))
    );
}

async fn a_harness_and_its_solver_reach_no_service(mut rig: Rig) {
    let orders = WebServer::start(|_| WebServer::response(200, "", "secret"));
    list_service(&mut rig, &orders);
    assert_eq!(ask(&rig, "orders", "/", json!({})).await, "Denied");
    let solver = format!("{SCRIPT}\nprint(ask('orders', '/', {{}}))");
    let ran = rig.probe("run", solver).await.ok().output.to_value();
    assert_eq!((ran, orders.connections()), (json!(["ok", "Denied\n"]), 0));
}
