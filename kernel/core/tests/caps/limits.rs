//! The token limit that coevo gives a request which has none.

use super::*;

#[tokio::test]
async fn a_limit_of_ours_decides_nothing_that_is_stored() {
    let requests = [request(9000, 0, None)];
    let uncapped = Rig::new();
    ask_all(&uncapped.gateway(Caps::default()), &requests).await;
    assert_eq!(lock(&uncapped.bill).limits, [None]);

    let rig = Rig::new();
    let stopped = ask_all(&rig.gateway(tokens(3000)), &requests).await;
    assert_eq!(stopped[0].clone().unwrap_err().kind, ErrorKind::Stopped);
    assert!(rig.billed().tokens > 2000.0);
    assert!(rig.journal.keys(Exchange::KIND).unwrap().is_empty());

    // The first limit cuts the reply, the server refuses the second, and then none is needed.
    let resumed = ask_all(&rig.gateway(tokens(100_000)), &requests).await;
    assert_eq!(resumed, [Ok(9000)]);
    assert_eq!(lock(&rig.bill).limits[1..], [Some(4096), Some(16384), None]);
    let keys = |rig: &Rig| rig.journal.keys(Exchange::KIND).unwrap();
    assert_eq!(keys(&rig), keys(&uncapped));
}

#[tokio::test]
async fn a_limit_that_is_too_low_is_raised_and_never_dropped() {
    let rig = Rig::new();
    let stop = rig.ask(tokens(6000), saying("11000 thinks")).await;
    assert_eq!(stop.unwrap_err().kind, ErrorKind::Stopped);
    assert_eq!(rig.billed().tokens, 0.0);
    let resumed = rig.ask(tokens(100_000), saying("11000 thinks")).await;
    assert_eq!(resumed, Ok(11_000));
}

#[tokio::test]
async fn a_limit_is_dropped_once_a_lower_one_shows_that_it_is_too_high() {
    let mut rig = Rig::new();
    rig.habits.unspoken_limit = Some(2048);
    assert_eq!(rig.ask(tokens(100_000), saying("1500")).await, Ok(1500));
    assert_eq!(rig.take_limits(), [Some(4096), Some(256), None]);
    assert_eq!(rig.ask(tokens(100_000), saying("1600")).await, Ok(1600));
    assert_eq!(rig.take_limits(), [Some(2048)]);
}

#[tokio::test]
async fn only_a_refusal_that_is_the_requests_own_is_stored() {
    for default_limit in [None, Some(8192)] {
        let mut rig = Rig::new();
        rig.habits.default_limit = default_limit;
        for (cap, text, kind) in [
            (3000, "1 thinks", ErrorKind::Stopped),
            (3000, "1 refuse: prompt is too long", ErrorKind::Refused),
            (3000, "1 refuse: the input was flagged", ErrorKind::Refused),
            (10_000, "1 refuse: roles must alternate", ErrorKind::Refused),
        ] {
            let error = rig.ask(tokens(cap), saying(text)).await.unwrap_err();
            assert_eq!(error.kind, kind, "{text}, {default_limit:?}");
        }
        assert_eq!(rig.ask(tokens(100_000), saying("1 thinks")).await, Ok(1));
    }
}

#[tokio::test]
async fn a_cap_does_not_lower_the_limit_of_a_model_that_thinks() {
    let mut rig = Rig::new();
    rig.habits.default_limit = Some(8192);
    rig.models[0].thinking = Some(true);
    let stop = rig.ask(tokens(3000), saying("1")).await;
    assert_eq!(stop.unwrap_err().kind, ErrorKind::Stopped);
    assert_eq!(rig.take_limits(), []);
}

#[tokio::test]
async fn a_server_that_clamps_its_replies_and_counts_nothing_is_asked_twice() {
    let mut rig = Rig::new();
    rig.habits.clamp = Some(1024);
    assert_eq!(rig.ask(tokens(1_000_000), saying("9000")).await, Ok(1024));
    assert_eq!(rig.take_limits(), [Some(4096), Some(16_384)]);
}

#[tokio::test]
async fn what_replies_have_shown_outlasts_a_resume_and_comes_from_other_processes() {
    let mut rig = Rig::new();
    rig.habits.hidden_input = 20_000;
    rig.ask(Caps::default(), saying("5000")).await.unwrap();
    let driver = Rig {
        habits: rig.habits,
        ..Rig::new()
    };
    let journal: &dyn Journal = &*rig.journal;
    let exchange = journal.all::<Exchange>().unwrap().next().unwrap().unwrap();
    let gateway = driver.gateway(Caps::default());
    gateway.adopt("key", &exchange).unwrap();

    for rig in [rig, driver] {
        let stop = rig.ask(tokens(40_000), saying("1")).await;
        assert_eq!(stop.unwrap_err().kind, ErrorKind::Stopped);
        rig.take_limits();
        assert_eq!(rig.ask(tokens(100_000), saying("1")).await, Ok(1));
        assert_eq!(rig.take_limits(), [Some(10_000)]);
    }
}

#[tokio::test]
async fn a_reply_serves_each_share_that_would_not_have_changed_it() {
    let rig = Rig::new();
    // The second round is a replay of the first.
    for _ in 0..2 {
        for (length, share, expected) in [
            (100, Some(5000), 100),
            (100, Some(3000), 100),
            (100, None, 100),
            (100, Some(50), 50),
            (900, Some(500), 500),
            (900, Some(600), 600),
            (900, None, 900),
        ] {
            let reply = rig.ask(Caps::default(), with_share(length, share)).await;
            assert_eq!(reply, Ok(expected), "{share:?}");
        }
    }
    let sent = [Some(5000), Some(50), Some(500), Some(600), None];
    assert_eq!(rig.take_limits(), sent);

    let mut thinker = Rig::new();
    thinker.models[0].thinking = Some(true);
    for share in [Some(5000), None] {
        let reply = thinker.ask(Caps::default(), with_share(100, share)).await;
        assert_eq!(reply, Ok(100));
    }
    assert_eq!(thinker.take_limits(), [Some(5000), None]);
}

#[tokio::test]
async fn a_limit_that_was_too_high_is_not_sent_again() {
    let rig = Rig::new();
    for length in [1, 2] {
        let request = with_share(length, Some(16_000));
        assert_eq!(rig.ask(Caps::default(), request).await, Ok(length.into()));
    }
    assert_eq!(rig.take_limits(), [Some(16_000), None, Some(8000)]);
}
