//! What tells one insert from another. It is worked out once, where the client is, and travels with the rows.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{Xxh3, xxh3_64, xxh3_64_with_seed};

use crate::attempts::Attempt;
use crate::fold::{Block, InsertKey, Stored};
use crate::names::Id;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InsertId {
    pub attempt: Attempt,
    /// A hash of the token, or without one, of what was sent.
    pub digest: u128,
    /// A hash of the query id, if the client chose one.
    pub query: Option<u64>,
    pub matching: Matching,
    pub delivery: Option<Delivery>,
}

/// Which earlier inserts with the same digest this one repeats.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Matching {
    /// Any: the digest is of a token.
    Token,
    /// Any, since the user asked for equal rows to be dropped.
    Equal,
    /// One with the same query id, or one whose client got no answer.
    Retries,
    Never,
}

/// One shipment from a Distributed table to a shard. Its number is the same however often, and wherever, it is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delivery {
    pub sender: Id,
    pub number: u64,
}

impl InsertId {
    /// An insert that repeats nothing but itself.
    pub fn unique(attempt: Attempt) -> InsertId {
        InsertId { attempt, digest: 0, query: None, matching: Matching::Never, delivery: None }
    }

    /// The id of the rows that this insert gives rise to by one `route`: a view, or a shard. Routes that meet in one
    /// table are thus never taken for each other's retries.
    pub fn by_route(&self, route: &str) -> InsertId {
        let mut digest = Xxh3::new();
        digest.update(&self.digest.to_le_bytes());
        digest.update(route.as_bytes());
        let reroute = |delivery: Delivery| Delivery {
            sender: Id(xxh3_64_with_seed(route.as_bytes(), delivery.sender.0)),
            ..delivery
        };
        InsertId { digest: digest.digest128(), delivery: self.delivery.map(reroute), ..self.clone() }
    }

    pub fn hash_query_id(query_id: &str) -> u64 {
        xxh3_64(query_id.as_bytes())
    }

    pub(crate) fn key(&self) -> InsertKey {
        InsertKey { digest: self.digest, attempt: self.attempt.id }
    }

    pub(crate) fn stored_in(&self, blocks: Vec<Block>) -> Stored {
        let pairs = matches!(self.matching, Matching::Equal | Matching::Retries);
        Stored {
            blocks,
            query: self.query,
            delivery: self.delivery,
            named: self.matching == Matching::Token || self.query.is_some(),
            initiator: pairs.then(|| self.attempt.address.clone()),
            torn: false,
        }
    }
}
