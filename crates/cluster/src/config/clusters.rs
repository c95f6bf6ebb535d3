//! `<remote_servers>`.

use std::collections::BTreeMap;
use std::sync::Arc;

use pando_types::Result;

use super::Element;
use crate::{Address, Cluster, Replica, Shard, ThisNode};

const REPLICA_FIELDS: &[&str] =
    &["host", "port", "user", "password", "secure", "compression", "default_database", "priority", "bind_host"];

pub fn read(root: &Element, this_node: &ThisNode) -> Result<BTreeMap<String, Arc<Cluster>>> {
    let reader = Reader { this_node, tcp_port: root.get("tcp_port")?.unwrap_or(Replica::PORT) };
    root.under("remote_servers").iter().map(|each| Ok((each.name.clone(), Arc::new(reader.cluster(each)?)))).collect()
}

struct Reader<'a> {
    this_node: &'a ThisNode,
    /// This node's port, which is the default for the others.
    tcp_port: u16,
}

impl Reader<'_> {
    fn cluster(&self, element: &Element) -> Result<Cluster> {
        element.refuse(&["discovery"])?;
        element.allow_only(&["shard", "node", "secret", "allow_distributed_ddl_queries"])?;
        let shards = element.children.iter().filter(|child| matches!(child.name.as_str(), "shard" | "node"));
        let cluster = Cluster {
            name: element.name.clone(),
            shards: shards.map(|shard| self.shard(shard)).collect::<Result<_>>()?,
            secret: element.text_of("secret").filter(|secret| !secret.is_empty()).map(Into::into),
            allows_ddl: element.flag("allow_distributed_ddl_queries", true)?,
        };
        if cluster.slots() == 0 {
            return Err(element.mistake("it needs a <shard> or a <node> whose weight is above 0"));
        }
        Ok(cluster)
    }

    fn shard(&self, element: &Element) -> Result<Shard> {
        let replicas = if element.name == "node" {
            element.allow_only(&[REPLICA_FIELDS, &["weight"]].concat())?;
            vec![self.replica(element)?]
        } else {
            element.allow_only(&["replica", "weight", "internal_replication", "name"])?;
            element.all("replica").try_for_each(|replica| replica.allow_only(REPLICA_FIELDS))?;
            element.all("replica").map(|replica| self.replica(replica)).collect::<Result<_>>()?
        };
        if replicas.is_empty() {
            return Err(element.mistake("it lists no <replica>"));
        }
        let weight = element.get("weight")?.unwrap_or(1);
        Ok(Shard { weight, internal_replication: element.flag("internal_replication", false)?, replicas })
    }

    fn replica(&self, element: &Element) -> Result<Replica> {
        let secure = element.flag("secure", false)?;
        let port = element.get("port")?.unwrap_or(if secure { Replica::SECURE_PORT } else { self.tcp_port });
        let address = Address { host: element.required("host")?, port };
        let default_database = element.text_of("default_database");
        Ok(Replica {
            is_local: self.this_node.is_at(&address),
            ip: address.resolve().first().copied(),
            address,
            user: element.text_of("user").unwrap_or_else(|| "default".to_owned()),
            password: element.secret("password"),
            secure,
            compression: element.flag("compression", true)?,
            default_database,
            priority: element.get("priority")?.unwrap_or(1),
        })
    }
}
