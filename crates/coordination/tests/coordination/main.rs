//! One conformance suite, run on the embedded store and on a real ZooKeeper, and what is special to each.

mod conformance;
mod server;

use std::sync::Arc;

use pando_coordination::{Coordinator, Error, Op, Store, ZooKeeper, ZooKeeperConfig};
use server::Server;

#[tokio::test]
async fn the_embedded_store_conforms() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(&folder.path().join("store")).unwrap();
    conformance::run(&|| store.connect()).await;
}

#[tokio::test]
async fn zookeeper_conforms_below_a_root_and_with_an_identity() {
    let mut server = Server::new();
    server.start();
    let config =
        ZooKeeperConfig { root: Some("/a/root".into()), identity: Some("me:secret".into()), ..server.config() };
    connected(&*ZooKeeper::connect(config.clone())).await;
    conformance::run(&|| ZooKeeper::connect(config.clone())).await;

    let stranger = ZooKeeper::connect(server.config());
    assert!(matches!(stranger.get("/a/root").await, Err(Error::Refused(_))));
}

#[tokio::test]
async fn the_embedded_store_keeps_everything_but_ephemeral_nodes() {
    let folder = tempfile::tempdir().unwrap();
    let open = || -> Arc<dyn Coordinator> { Store::open(&folder.path().join("store")).unwrap().connect() };
    let first = open();
    let nodes = vec![Op::create("/q", "kept"), Op::sequential("/q/n-", ""), Op::ephemeral("/q/gone", "")];
    let earlier = first.commit(nodes).await.unwrap().created;
    drop(first);

    let second = open();
    let node = second.get("/q").await.unwrap().unwrap();
    assert_eq!((node.text().as_ref(), node.stat.children), ("kept", 1));
    assert!(second.commit(vec![Op::sequential("/q/n-", "")]).await.unwrap().created[0] > earlier[1]);
}

#[tokio::test]
async fn a_client_starts_without_zookeeper_and_outlives_its_session() {
    let mut server = Server::new();
    let client = ZooKeeper::connect(server.config());
    assert!(matches!(client.commit(vec![Op::create("/n", "")]).await, Err(Error::Unavailable(_))));

    server.start();
    let first = connected(&*client).await;
    client.commit(vec![Op::create("/n", "")]).await.unwrap();
    let (_, watch) = client.watch("/n").await.unwrap();

    server.stop();
    client.session().wait_for(|session| session.id.is_none()).await.unwrap();
    watch.await;
    server.start();
    assert_ne!(connected(&*client).await, first);
    assert!(client.get("/n").await.unwrap().is_some());
}

#[tokio::test]
async fn a_watch_for_a_missing_node_fires_with_the_connection_and_closing_ends_the_session() {
    let mut server = Server::new();
    server.start();
    let (client, other) = (ZooKeeper::connect(server.config()), ZooKeeper::connect(server.config()));
    connected(&*client).await;
    connected(&*other).await;
    other.commit(vec![Op::ephemeral("/e", "")]).await.unwrap();
    other.close().await;
    assert_eq!(client.get("/e").await, Ok(None));

    let (_, watch) = client.watch("/missing").await.unwrap();
    server.stop();
    watch.await;
    assert!(client.session().borrow().id.is_some(), "it fired only when the session had ended");
}

#[tokio::test]
async fn the_embedded_store_refuses_a_second_opener_a_damaged_file_and_a_newer_one() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("store");
    let refusal = || Store::open(&path).err().unwrap().to_string();
    let client = Store::open(&path).unwrap().connect();
    client.commit(vec![Op::create("/n", "marker")]).await.unwrap();
    assert!(refusal().contains("another server"));
    drop(client);

    let sound = std::fs::read(&path).unwrap();
    let mut damaged = sound.clone();
    damaged[sound.windows(6).position(|bytes| bytes == b"marker").unwrap()] ^= 1;
    std::fs::write(&path, damaged).unwrap();
    assert!(refusal().contains("corrupted"), "{}", refusal());

    std::fs::write(&path, sound).unwrap();
    let database = redb::Database::open(&path).unwrap();
    let transaction = database.begin_write().unwrap();
    transaction.open_table(redb::TableDefinition::<u8, u8>::new("pando-records-v2")).unwrap();
    transaction.commit().unwrap();
    drop(database);
    assert!(refusal().contains("it holds pando-records-v2"));
}

async fn connected(client: &dyn Coordinator) -> Option<u64> {
    let mut session = client.session();
    conformance::soon(session.wait_for(|session| session.connected)).await.unwrap().id
}
