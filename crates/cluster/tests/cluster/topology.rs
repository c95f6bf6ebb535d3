use std::collections::BTreeSet;
use std::time::Duration;

use pando_cluster::{Connections, LoadBalancing, expand_addresses};

use crate::Files;

#[test]
fn slots_follow_the_weights() {
    let node = |weight| format!("<node><host>127.0.0.1</host><weight>{weight}</weight></node>");
    let files = Files::with(&format!("<remote_servers><x>{}{}{}</x></remote_servers>", node(10), node(0), node(20)));
    let cluster = files.load().unwrap().cluster("x").unwrap();
    assert_eq!([0, 9, 10, 29, 30, u64::MAX].map(cluster.placement()), [0, 0, 2, 2, 0, 2]);
    assert!(cluster.shards[0].replicas[0].is_local);
}

#[tokio::test(start_paused = true)]
async fn the_fewest_recent_errors_come_first_and_then_the_rule() {
    let replica = |host| format!("<replica><host>{host}</host><port>1</port></replica>");
    let shard = ["127.0.0.11", "127.0.0.22", "127.0.0.33"].map(replica).concat();
    let files = Files::with(&format!(
        "<interserver_http_host>127.0.0.23</interserver_http_host>
        <remote_servers><x><shard>{shard}</shard></x></remote_servers>"
    ));
    let config = files.load().unwrap();
    let (connections, cluster) = (Connections::new(&config), config.cluster("x").unwrap());
    let shard = &cluster.shards[0];
    let chosen = |rule| {
        let first = |_| connections.in_order_of_preference(shard, rule, true)[0].address.host[8..].to_owned();
        Vec::from_iter((0..200).map(first).collect::<BTreeSet<_>>()).join(" ")
    };
    use LoadBalancing::*;
    assert_eq!([Random, InOrder, FirstOrRandom, NearestHostname].map(chosen), ["11 22 33", "11", "11", "22 33"]);

    (0..2).for_each(|_| connections.record_error(&shard.replicas[0]));
    assert_eq!([Random, InOrder, FirstOrRandom].map(chosen), ["22 33", "22", "22 33"]);
    tokio::time::advance(Duration::from_secs(61)).await;
    assert_eq!((connections.error_count(&shard.replicas[0]), chosen(InOrder)), (1, "22".to_owned()));
    tokio::time::advance(Duration::from_secs(60)).await;
    assert_eq!(chosen(InOrder), "11");
}

#[test]
fn patterns_make_shards_and_replicas() {
    let expand = |pattern| {
        let shard = |replicas: Vec<_>| replicas.into_iter().map(String::from).collect::<Vec<_>>().join("|");
        expand_addresses(pattern, 9).map(|shards| shards.into_iter().map(shard).collect::<Vec<_>>().join(" "))
    };
    assert_eq!(expand("a:1,[::1]:2,::1").unwrap(), "a:1 [::1]:2 [::1]:9");
    assert_eq!(expand("h{09..10}-{a|b}").unwrap(), "h09-a:9|h09-b:9 h10-a:9|h10-b:9");
    assert_eq!(expand("h{x,y}:{1|2}").unwrap(), "hx:1|hx:2 hy:1|hy:2");
    for bad in ["", "a:port", "a{1..2", "a{2..1}", "a{1..100}{1..100}", "a{0..4294967295}"] {
        assert!(expand(bad).is_err(), "{bad}");
    }
}

#[test]
fn macros_nest_but_a_tables_name_is_only_text() {
    let macros = Files::with("<macros><a>{b}/{table}</a><b>1</b><c>{c}</c></macros>").load().unwrap().macros;
    assert_eq!(macros.expand("/{a}", &[("table", "{b}")]).unwrap(), "/1/{b}");
    assert!(["{c}", "{missing}", "{a"].iter().all(|text| macros.expand(text, &[]).is_err()));
}
