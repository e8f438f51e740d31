use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use coevo_core::ErrorKind;
use coevo_testkit::WebServer;

use super::*;

/// The status that a script gets for `path`, or what it gets in its place.
async fn get(service: &HttpService, path: &str) -> String {
    let request = ServiceRequest {
        method: "GET".into(),
        path: path.into(),
        ..ServiceRequest::default()
    };
    match service.send(&request).await {
        Ok(Ok(reply)) => reply.status.to_string(),
        Ok(Err(_)) => "failed".into(),
        Err(error) if error.kind == ErrorKind::Outage => "outage".into(),
        Err(error) => panic!("{error:?}"),
    }
}

#[tokio::test]
async fn a_fault_is_the_requests_only_while_the_service_answers_others() {
    let is_down = Arc::new(AtomicBool::new(false));
    let switch = is_down.clone();
    let server = WebServer::start(move |request| match &request.path[1..] {
        _ if is_down.load(Ordering::SeqCst) => WebServer::response(502, "", ""),
        "slow" => {
            std::thread::sleep(Duration::from_secs(4));
            String::new()
        }
        status => WebServer::response(status.parse().unwrap_or(404), "", ""),
    });
    let settings = ServiceSettings {
        url: server.url(),
        timeout: 3.5,
        patience: 0.0,
        ..ServiceSettings::default()
    };
    let service = HttpService::new("orders", &settings).unwrap();
    for (path, expected) in [
        ("/401", "outage"),
        ("/502", "outage"),
        ("/200", "200"),
        ("/401", "401"),
        ("/504", "504"),
        ("/slow", "failed"),
        ("/503", "outage"),
    ] {
        assert_eq!(get(&service, path).await, expected, "{path}");
    }
    switch.store(true, Ordering::SeqCst);
    assert_eq!(get(&service, "/504").await, "outage");
}
