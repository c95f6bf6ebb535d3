use std::net::IpAddr;

use pando_cluster::Config;

use crate::Files;

fn node(host: &str) -> String {
    format!("<node><host>{host}</host><port>1</port></node>")
}

fn hosts(config: &Config, cluster: &str) -> Vec<String> {
    config.cluster(cluster).unwrap().replicas().map(|replica| replica.address.host.clone()).collect()
}

fn with_users(users: &str) -> Files {
    Files::with("<users_config>users.xml</users_config>").and("users.xml", users)
}

#[test]
fn overrides_merge_replace_and_remove_in_the_order_of_their_names() {
    let (one, two) = (node("127.0.0.1"), node("127.0.0.2"));
    let files = Files::with(&format!(
        "<macros><a>1</a><b>1</b><c>1</c></macros><remote_servers><x>{one}{one}</x><y>{one}</y></remote_servers>"
    ))
    .and("config.d/2.xml", r#"<macros><a>3</a><c remove="remove"/></macros>"#)
    .and("config.d/1.xml", "<macros><a>2</a><d>2</d></macros>")
    .and("conf.d/0.xml", &format!(r#"<remote_servers><x replace="1">{two}</x><y>{one}{two}</y></remote_servers>"#))
    .and("config.d/notes.txt", "<macros><a>ignored</a></macros>");
    let config = files.load().unwrap();
    assert_eq!(config.macros.iter().collect::<Vec<_>>(), [("a", "3"), ("b", "1"), ("d", "2")]);
    assert_eq!(hosts(&config, "x"), ["127.0.0.2"]);
    assert_eq!(hosts(&config, "y"), ["127.0.0.1", "127.0.0.2"]);
}

#[test]
fn substitutions_come_from_the_included_file_and_the_environment() {
    let files = Files::with(
        r#"<include_from>metrika.xml</include_from><remote_servers incl="servers"/>
        <zookeeper incl="keepers" optional="true"/>
        <macros><home from_env="CARGO_PKG_NAME"/><other from_env="PANDO_UNSET" replace="1">kept</other></macros>"#,
    )
    .and("metrika.xml", &format!("<servers><x>{}</x></servers>", node("127.0.0.1")));
    let config = files.load().unwrap();
    assert_eq!(hosts(&config, "x"), ["127.0.0.1"]);
    assert!(config.zookeeper.is_none());
    assert_eq!(config.macros.expand("{home} {other}", &[]).unwrap(), "pando-cluster kept");
}

#[test]
fn a_mistake_names_its_file_line_and_element() {
    for (xml, element, problem) in [
        ("<http_port>eighty</http_port>", "http_port", "eighty"),
        ("<remote_servers><x><node><hots>a</hots></node></x></remote_servers>", "hots", "takes only"),
        ("<remote_servers><x><shard/></x></remote_servers>", "shard", "no <replica>"),
        (r#"<users><ann><password from_env="PANDO_UNSET"/></ann></users>"#, "password", "PANDO_UNSET"),
        ("<users><ann><password/><profile>p</profile></ann></users>", "profile", "no profile named p"),
        ("<users><ann><password/><databases><d/></databases></ann></users>", "databases", "not supported"),
        ("<users><ann/></users>", "ann", "exactly one of"),
        ("<zookeeper><root>/x</root></zookeeper>", "zookeeper", "no <node>"),
        ("<remote_url_allow_hosts><host>a</host></remote_url_allow_hosts>", "remote_url_allow_hosts", "not supported"),
    ] {
        let message = Files::with("").and("config.d/bad.xml", xml).mistake();
        assert!(message.contains(&format!("bad.xml, line 2, <{element}>")) && message.contains(problem), "{message}");
    }
}

#[test]
fn a_quota_with_a_limit_is_refused_since_it_would_not_be_enforced() {
    let users = |queries: u32| {
        with_users(&format!(
            "<users><ann><password/><quota>q</quota></ann></users>
            <quotas><q><interval><duration>60</duration><queries>{queries}</queries></interval></q></quotas>"
        ))
    };
    assert!(users(0).load().is_ok());
    assert!(users(5).mistake().contains("<queries>"));
}

#[test]
fn passwords_and_networks_decide_who_gets_in() {
    let files = with_users(
        "<users>
        <plain><password>secret</password><networks><ip>10.0.0.0/255.0.0.0</ip><ip>::1</ip></networks></plain>
        <sha><password_sha256_hex>2bb80d537b1da3e38bd30361aa855686bde0eacd7162fef6a25fe97bf527a25b</password_sha256_hex>
            <networks><ip>::/0</ip></networks></sha>
        <double><password_double_sha1_hex>14e65567abdb5135d0cfd9a70b3032c179a49ee7</password_double_sha1_hex></double>
        </users>",
    );
    let config = files.load().unwrap();
    let admits = |user, password, peer: &str| config.authenticate(user, password, peer.parse::<IpAddr>().ok()).is_ok();
    for user in ["plain", "sha", "double"] {
        assert!(admits(user, "secret", "10.1.2.3") && !admits(user, "Secret", "10.1.2.3"), "{user}");
    }
    assert!(admits("plain", "secret", "::ffff:10.0.0.1") && admits("plain", "secret", "::1"));
    assert!(!admits("plain", "secret", "11.0.0.1") && !admits("nobody", "", "10.0.0.1"));
}

#[test]
fn a_clusters_secret_vouches_for_one_user_to_nodes_that_share_it() {
    let config = |secret: &str| {
        let cluster = format!("<remote_servers><x><secret>{secret}</secret>{}</x></remote_servers>", node("127.0.0.1"));
        Files::with(&cluster).and("conf.d/u.xml", "<users><ann><password>p</password></ann></users>").load().unwrap()
    };
    let cluster = config("ours").cluster("x").unwrap();
    let mut headers = cluster.headers(&cluster.shards[0].replicas[0], "ann");
    assert_eq!(config("ours").admit(&headers, None).unwrap().name, "ann");
    assert!(config("theirs").admit(&headers, None).is_err());
    assert!(!format!("{cluster:?} {headers:?}").contains("ours"));
    headers.insert("x-pando-user", "default".parse().unwrap());
    assert!(config("ours").admit(&headers, None).is_err());
}

#[test]
fn a_new_override_makes_the_configuration_stale() {
    let files = Files::with("");
    let config = files.load().unwrap();
    assert!(!config.is_stale());
    let _files = files.and("config.d/new.xml", "<tcp_port>1</tcp_port><macros><a>b</a></macros>");
    assert!(config.is_stale());
    let reloaded = config.reload().unwrap();
    assert_eq!((reloaded.macros.get("a"), reloaded.tcp_port, reloaded.is_stale()), (Ok("b"), Some(9000), false));
}
