//! The secret that replicas show one another.

use std::sync::{Arc, Weak};
use std::time::Duration;

use pando_coordination::{Coordinator, Op, Watch, parent};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

const RETRY_PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct ExchangeKey(Arc<Mutex<String>>);

impl ExchangeKey {
    /// Where a shared key is kept. Whatever shows the coordinator to users must leave out this node's value.
    pub const PATH: &str = "/clickhouse/pando/interserver_key";

    /// From `interserver_http_credentials`.
    pub fn from_credentials(user: &str, password: &str) -> ExchangeKey {
        let digest = Sha256::new().chain_update(user.len().to_le_bytes()).chain_update(user).chain_update(password);
        ExchangeKey::of(&digest.finalize())
    }

    /// A key that no other node has, for a server without replicas.
    pub fn random() -> ExchangeKey {
        ExchangeKey::of(&rand::random::<[u8; 32]>())
    }

    /// The key of everyone who can read `coordinator`. The first node to find none there leaves its own.
    pub fn shared(coordinator: Arc<dyn Coordinator>) -> ExchangeKey {
        let key = ExchangeKey::random();
        let held = Arc::downgrade(&key.0);
        tokio::spawn(async move {
            while held.strong_count() > 0 {
                match agree(&*coordinator, &held).await {
                    Ok(changed) => changed.await,
                    Err(_) => tokio::time::sleep(RETRY_PAUSE).await,
                }
            }
        });
        key
    }

    fn of(secret: &[u8]) -> ExchangeKey {
        ExchangeKey(Arc::new(Mutex::new(hex::encode(secret))))
    }

    pub(super) fn header(&self) -> String {
        format!("Bearer {}", self.0.lock())
    }

    pub(super) fn matches(&self, header: &[u8]) -> bool {
        self.header().as_bytes().ct_eq(header).into()
    }
}

async fn agree(coordinator: &dyn Coordinator, key: &Weak<Mutex<String>>) -> pando_coordination::Result<Watch> {
    let (node, changed) = coordinator.watch(ExchangeKey::PATH).await?;
    match (node, key.upgrade()) {
        (Some(node), Some(key)) => *key.lock() = node.text().into_owned(),
        (None, Some(key)) => {
            let ours = key.lock().clone();
            coordinator.ensure(parent(ExchangeKey::PATH)).await?;
            // If another node wins this race, the watch fires just the same.
            match coordinator.commit(vec![Op::create(ExchangeKey::PATH, ours)]).await {
                Ok(_) | Err(pando_coordination::Error::Conflict { .. }) => {}
                Err(error) => return Err(error),
            }
        }
        (_, None) => {}
    }
    Ok(changed)
}
