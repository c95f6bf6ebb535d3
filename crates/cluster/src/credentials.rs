//! How a client or another node proves who it is.

use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderValue};
use pando_coordination::{escape, unescape};
use pando_types::{Error, Result, error};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::{Cluster, Config, Replica, User};

const USER: &str = "x-pando-user";
const PASSWORD: &str = "x-pando-password";
const CLUSTER: &str = "x-pando-cluster";
const TIME: &str = "x-pando-time";
const PROOF: &str = "x-pando-proof";

/// How long a proof of a cluster's secret holds, either way, so that the nodes' clocks may differ by about as much.
const PROOF_LIFETIME: Duration = Duration::from_secs(15 * 60);

/// Text that no log or message shows.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn reveal(&self) -> &str {
        &self.0
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[HIDDEN]")
    }
}

fn unix_seconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

/// The secret comes last, so that a proof cannot be extended into another.
fn proof(cluster: &str, user: &str, time: u64, secret: &Secret) -> String {
    hex::encode(Sha256::digest(format!("{} {} {time} {}", escape(cluster), escape(user), secret.0)))
}

/// The same words whatever was wrong, so that they don't tell which users exist.
fn refusal(user: &str) -> Error {
    error!(
        AUTHENTICATION_FAILED,
        "{user}: Authentication failed: the password is incorrect, the user doesn't exist or may not connect from here"
    )
}

impl Cluster {
    /// The headers that let a request into `replica`, on behalf of `user` if the cluster has a secret.
    pub fn headers(&self, replica: &Replica, user: &str) -> HeaderMap {
        let time = unix_seconds();
        let pairs = match &self.secret {
            None => vec![(USER, replica.user.clone()), (PASSWORD, replica.password.0.clone())],
            Some(secret) => vec![
                (USER, user.to_owned()),
                (CLUSTER, self.name.clone()),
                (TIME, time.to_string()),
                (PROOF, proof(&self.name, user, time, secret)),
            ],
        };
        let mut headers = HeaderMap::new();
        for (name, text) in pairs {
            let mut value = HeaderValue::try_from(escape(&text)).expect("escaped text is printable ASCII");
            value.set_sensitive(name == PASSWORD);
            headers.insert(name, value);
        }
        headers
    }
}

impl Config {
    /// Checks a password. A `peer` of `None` is this process.
    pub fn authenticate(&self, name: &str, password: &str, peer: Option<IpAddr>) -> Result<Arc<User>> {
        let admits = |user: &&Arc<User>| user.has_password(password) && peer.is_none_or(|ip| user.may_connect_from(ip));
        self.users.get(name).filter(admits).cloned().ok_or_else(|| refusal(name))
    }

    /// A user who logged in under an earlier configuration, if the same login would succeed now.
    pub fn readmit(&self, earlier: &User, peer: Option<IpAddr>) -> Result<Arc<User>> {
        let admits =
            |user: &&Arc<User>| user.has_password_of(earlier) && peer.is_none_or(|ip| user.may_connect_from(ip));
        self.users.get(&earlier.name).filter(admits).cloned().ok_or_else(|| refusal(&earlier.name))
    }

    /// Checks the headers that another node made with [`Cluster::headers`].
    pub fn admit(&self, headers: &HeaderMap, peer: Option<IpAddr>) -> Result<Arc<User>> {
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).map(unescape);
        let user = header(USER).ok_or_else(|| refusal("(no user)"))?;
        let Some(cluster) = header(CLUSTER) else {
            return self.authenticate(&user, &header(PASSWORD).unwrap_or_default(), peer);
        };
        let proven = || {
            let secret = self.clusters.get(&cluster)?.secret.as_ref()?;
            let time = header(TIME)?.parse::<u64>().ok()?;
            let is_fresh = time.abs_diff(unix_seconds()) <= PROOF_LIFETIME.as_secs();
            let matches = proof(&cluster, &user, time, secret).as_bytes().ct_eq(header(PROOF)?.as_bytes());
            self.users.get(&user).filter(|_| is_fresh && matches.into()).cloned()
        };
        proven().ok_or_else(|| refusal(&user))
    }
}
