//! A user who has logged in, and what lasts from one of their statements to the next.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use pando_cluster::User;
use pando_sql::Setting;
use pando_types::{Result, Settings, error, fail};
use parking_lot::Mutex;

use crate::catalog::Relation;
use crate::{Node, settings};

#[derive(Clone)]
pub struct Session {
    pub(crate) node: Arc<Node>,
    pub(crate) user: Arc<User>,
    pub(crate) peer: Option<IpAddr>,
    pub(crate) state: Arc<Mutex<State>>,
    /// Keeps a named session from a second request.
    _lease: Option<Arc<Lease>>,
}

#[derive(Clone)]
pub(crate) struct State {
    pub database: String,
    pub settings: Settings,
    /// Whose profile the settings build on.
    user: Arc<User>,
    pub temporary: BTreeMap<String, Arc<Relation>>,
}

/// The sessions that HTTP clients come back to, by user and id.
#[derive(Default)]
pub(crate) struct NamedSessions(Mutex<HashMap<(String, String), Named>>);

struct Named {
    state: Arc<Mutex<State>>,
    /// `None` while a request uses it.
    expires: Option<Instant>,
}

struct Lease {
    node: Arc<Node>,
    key: (String, String),
    timeout: Duration,
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(named) = self.node.sessions.0.lock().get_mut(&self.key) {
            named.expires = Some(Instant::now() + self.timeout);
        }
    }
}

impl Named {
    fn is_live(&self) -> bool {
        self.expires.is_none_or(|expires| expires > Instant::now())
    }
}

impl NamedSessions {
    pub fn expire(&self) {
        self.0.lock().retain(|_, named| named.is_live());
    }
}

impl Node {
    /// Checks a password. A `peer` of `None` is this process.
    pub fn login(self: &Arc<Self>, user: &str, password: &str, peer: Option<IpAddr>) -> Result<Session> {
        Session::new(self, self.config().authenticate(user, password, peer)?, peer)
    }
}

impl Session {
    pub(crate) fn new(node: &Arc<Node>, user: Arc<User>, peer: Option<IpAddr>) -> Result<Self> {
        let database = user.default_database.clone().unwrap_or_else(|| node.config().default_database.clone());
        let settings = settings::of_profile(&user.profile)?;
        let state = State { database, settings, user: user.clone(), temporary: BTreeMap::new() };
        Ok(Self { node: node.clone(), user, peer, state: Arc::new(Mutex::new(state)), _lease: None })
    }

    /// This user's session called `id`, begun anew if there is none. It is locked until the result is dropped.
    pub fn resume(&self, id: &str, timeout: Option<Duration>, must_exist: bool) -> Result<Self> {
        let config = self.node.config();
        let timeout = timeout.unwrap_or(config.default_session_timeout);
        if timeout > config.max_session_timeout {
            fail!(BAD_ARGUMENTS, "A session's timeout is at most {} seconds", config.max_session_timeout.as_secs());
        }
        let key = (self.user.name.clone(), id.to_owned());
        let mut sessions = self.node.sessions.0.lock();
        let state = match sessions.get(&key).filter(|named| named.is_live()) {
            Some(Named { expires: None, .. }) => {
                fail!(SESSION_IS_LOCKED, "Session {id} is locked by a concurrent client")
            }
            Some(named) => named.state.clone(),
            None if must_exist => fail!(SESSION_NOT_FOUND, "Session {id} not found"),
            // Clients that make up an id for each request would otherwise fill the memory.
            None if (1..=sessions.len()).contains(&config.max_sessions) => {
                fail!(LIMIT_EXCEEDED, "There are {} sessions already, which is max_sessions", config.max_sessions)
            }
            None => self.state.clone(),
        };
        sessions.insert(key.clone(), Named { state: state.clone(), expires: None });
        drop(sessions);
        Ok(Self { state, _lease: Some(Arc::new(Lease { node: self.node.clone(), key, timeout })), ..self.clone() })
    }

    /// The session under the present configuration, so that a right which was taken away ends with the next statement.
    pub(crate) fn renewed(&self) -> Result<Self> {
        let (user, mut state) = (self.node.config().readmit(&self.user, self.peer)?, self.state.lock());
        if !Arc::ptr_eq(&user, &state.user) {
            let (given, mut settings) =
                (settings::of_profile(&state.user.profile)?, settings::of_profile(&user.profile)?);
            let names = given.changed().chain(state.settings.changed()).map(|(name, _)| name);
            let chosen = names.filter(|name| given.text(name) != state.settings.text(name));
            let setting =
                |name: &str| Setting { name: name.to_owned(), value: state.settings.text(name).map(str::to_owned) };
            // What the user had set stays, unless the new profile forbids any of it.
            drop(settings::apply(&Vec::from_iter(chosen.map(setting)), &mut settings, &user.profile));
            (state.settings, state.user) = (settings, user.clone());
        }
        Ok(Self { user, ..self.clone() })
    }

    /// The same session without its lock, for work that may outlast the reply.
    pub(crate) fn unlocked(&self) -> Self {
        Self { _lease: None, ..self.clone() }
    }

    pub fn use_database(&self, database: &str) -> Result<()> {
        self.check_database(database)?;
        self.state.lock().database = database.to_owned();
        Ok(())
    }

    /// Fails unless the database exists and the user may use it.
    pub(crate) fn check_database(&self, database: &str) -> Result<()> {
        self.check_access(database)?;
        self.node.catalog.state().check_database(database)
    }

    pub(crate) fn check_access(&self, database: &str) -> Result<()> {
        let denied = || error!(DATABASE_ACCESS_DENIED, "User {} may not use database {database}", self.user.name);
        self.user.may_use(database).then_some(()).ok_or_else(denied)
    }

    /// How long the session's connection may wait for its client.
    pub fn idle_timeout(&self) -> Duration {
        let timeout = self.state.lock().settings.get(settings::IDLE_CONNECTION_TIMEOUT);
        if timeout.is_zero() { Duration::MAX } else { timeout }
    }

    pub(crate) fn set(&self, changes: &[Setting]) -> Result<()> {
        settings::apply(changes, &mut self.state.lock().settings, &self.user.profile)
    }
}
