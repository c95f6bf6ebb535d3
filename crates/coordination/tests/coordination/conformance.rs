//! What every back end must do.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use pando_coordination::{Conflict, Coordinator, Error, MAX_TRANSACTION_BYTES, Op, escape, join, unescape};

type Connect<'a> = &'a dyn Fn() -> Arc<dyn Coordinator>;

pub async fn run(connect: Connect<'_>) {
    let client = &*connect();
    transactions_are_all_or_nothing(client).await;
    versions_guard_changes(client).await;
    sequential_names_rise(client).await;
    watches_fire_for_their_subject(client).await;
    any_text_is_a_name(client).await;
    unsound_requests_are_refused(client).await;
    ephemeral_nodes_go_with_their_session(client, connect).await;
    one_of_many_racers_wins(connect).await;
}

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), future).await.expect("timed out")
}

async fn conflict(client: &dyn Coordinator, operations: Vec<Op>) -> (usize, Conflict) {
    match client.commit(operations).await {
        Err(Error::Conflict { index, kind, .. }) => (index, kind),
        other => panic!("expected a conflict, got {other:?}"),
    }
}

async fn transactions_are_all_or_nothing(client: &dyn Coordinator) {
    let operations = vec![Op::create("/t", ""), Op::create("/t/a", "1"), Op::exists("/t/b")];
    assert_eq!(conflict(client, operations.clone()).await, (2, Conflict::Missing));
    assert_eq!(client.get("/t").await, Ok(None));

    client.commit(operations[..2].to_vec()).await.unwrap();
    assert_eq!(conflict(client, vec![Op::exists("/t"), Op::create("/t/a", "")]).await, (1, Conflict::Exists));
    assert_eq!(conflict(client, vec![Op::create("/t/no/parent", "")]).await, (0, Conflict::Missing));
    assert_eq!(conflict(client, vec![Op::delete("/t")]).await, (0, Conflict::NotEmpty));

    client.commit(vec![Op::create("/t/b", ""), Op::delete("/t/b")]).await.unwrap();
    client.ensure("/t/c/d").await.unwrap();
    assert_eq!(client.children("/t").await.unwrap(), ["a", "c"]);
    client.delete_all("/t").await.unwrap();
    assert_eq!(client.get("/t").await, Ok(None));
}

async fn versions_guard_changes(client: &dyn Coordinator) {
    client.put("/v", b"first").await.unwrap();
    client.put("/v", b"second").await.unwrap();
    let node = client.get("/v").await.unwrap().unwrap();
    assert_eq!((node.text().as_ref(), node.stat.version), ("second", 1));
    assert!(node.stat.modified_by > node.stat.created_by);

    let delete = |version| vec![Op::Delete { path: "/v".into(), version: Some(version) }];
    assert_eq!(conflict(client, delete(0)).await, (0, Conflict::Version));
    client.commit(delete(1)).await.unwrap();
}

async fn sequential_names_rise(client: &dyn Coordinator) {
    client.ensure("/s").await.unwrap();
    let next = async || client.commit(vec![Op::sequential("/s/n-", "")]).await.unwrap().created.remove(0);
    let first = next().await;
    assert_eq!(first, "/s/n-0000000000");
    client.delete_all(&first).await.unwrap();
    assert!(next().await > first);
}

async fn watches_fire_for_their_subject(client: &dyn Coordinator) {
    let (missing, created) = client.watch("/w").await.unwrap();
    let (none, appeared) = client.watch_children("/w").await.unwrap();
    assert!(missing.is_none() && none.is_empty());
    client.ensure("/w").await.unwrap();
    soon(futures::future::join(created, appeared)).await;

    let (_, mut value) = client.watch("/w").await.unwrap();
    let (_, children) = client.watch_children("/w").await.unwrap();
    client.ensure("/w/child").await.unwrap();
    soon(children).await;
    assert!((&mut value).now_or_never().is_none());
    client.put("/w", b"changed").await.unwrap();
    soon(value).await;
}

async fn any_text_is_a_name(client: &dyn Coordinator) {
    for name in ["..", "a/b", "tab\t", "größe", "100%"] {
        client.put(&join("/names", &escape(name)), name.as_bytes()).await.unwrap();
    }
    let nodes = client.child_nodes("/names").await.unwrap();
    assert_eq!(nodes.len(), 5);
    assert!(nodes.iter().all(|(segment, node)| unescape(segment) == node.text()));
}

async fn unsound_requests_are_refused(client: &dyn Coordinator) {
    for path in ["relative", "/trailing/", "/a//b", "/a/../b", "/nul\0", "/private\u{e000}", "/🌲"] {
        assert!(matches!(client.get(path).await, Err(Error::Refused(_))), "{path:?}");
    }
    let sized = |bytes| vec![Op::create("/large", vec![0; bytes])];
    assert!(matches!(client.commit(sized(MAX_TRANSACTION_BYTES)).await, Err(Error::Refused(_))));
    client.commit(sized(MAX_TRANSACTION_BYTES - 100)).await.unwrap();
}

async fn ephemeral_nodes_go_with_their_session(client: &dyn Coordinator, connect: Connect<'_>) {
    let other = connect();
    other.commit(vec![Op::ephemeral("/e", "")]).await.unwrap();
    let (node, deleted) = client.watch("/e").await.unwrap();
    assert_eq!(node.unwrap().stat.owner, other.session().borrow().id);
    drop(other);
    soon(deleted).await;
    assert_eq!(client.get("/e").await, Ok(None));
}

async fn one_of_many_racers_wins(connect: Connect<'_>) {
    let racers = (0..8).map(|_| async { connect().commit(vec![Op::create("/race", "")]).await.is_ok() });
    assert_eq!(futures::future::join_all(racers).await.into_iter().filter(|won| *won).count(), 1);
}
