//! Users, their passwords and their profiles.

use std::collections::BTreeMap;
use std::net::{IpAddr, ToSocketAddrs};
use std::sync::Arc;

use ipnet::IpNet;
use pando_types::Result;
use sha1::Sha1;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::xml::{Element, Sources};

/// The most profiles in a chain of inheritance. One that inherits from itself ends here.
const MAX_INHERITANCE: usize = 16;

const PASSWORD_KINDS: &[&str] = &["password", "password_sha256_hex", "password_double_sha1_hex", "no_password"];

/// What a user may have besides a password. Any other element might restrict access, and is refused.
#[rustfmt::skip]
const USER_FIELDS: &[&str] = &[
    "networks", "profile", "quota", "allow_databases", "default_database", "access_management",
    "named_collection_control", "show_named_collections", "show_named_collections_secrets",
];

pub struct User {
    pub name: String,
    password: Password,
    /// `None` lets in any address.
    networks: Option<Vec<IpNet>>,
    pub profile: Profile,
    /// `None` allows all.
    allowed_databases: Option<Vec<String>>,
    pub default_database: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Profile {
    /// Each as its name, its value and where it was written. Later ones override earlier ones.
    pub settings: Vec<(String, String, String)>,
    pub constraints: BTreeMap<String, Constraint>,
}

/// What a user may change a setting to.
#[derive(Clone, Debug, Default)]
pub struct Constraint {
    pub min: Option<f64>,
    pub max: Option<f64>,
    pub fixed: bool,
    pub changeable_in_readonly: bool,
}

#[derive(PartialEq)]
enum Password {
    Sha256(Vec<u8>),
    DoubleSha1(Vec<u8>),
}

impl User {
    pub fn has_password(&self, password: &str) -> bool {
        match &self.password {
            Password::Sha256(digest) => digest.ct_eq(&Sha256::digest(password)).into(),
            Password::DoubleSha1(digest) => digest.ct_eq(&Sha1::digest(Sha1::digest(password))).into(),
        }
    }

    pub(crate) fn has_password_of(&self, other: &User) -> bool {
        self.password == other.password
    }

    pub fn may_connect_from(&self, peer: IpAddr) -> bool {
        // `::/0` is how ClickHouse's files say "anywhere", IPv4 included.
        let forms = match peer.to_canonical() {
            IpAddr::V4(four) => [four.into(), four.to_ipv6_mapped().into()],
            six => [six, six],
        };
        self.networks.as_ref().is_none_or(|all| all.iter().any(|network| forms.iter().any(|ip| network.contains(ip))))
    }

    /// Whether some databases are closed to the user.
    pub fn is_confined(&self) -> bool {
        self.allowed_databases.is_some()
    }

    pub fn may_use(&self, database: &str) -> bool {
        database == "system" || self.allowed_databases.as_ref().is_none_or(|all| all.iter().any(|one| one == database))
    }
}

/// Reads the users from the file that `config` names, or else from `config` itself.
pub fn read(config: &Element, sources: &mut Sources) -> Result<BTreeMap<String, Arc<User>>> {
    let directories = config.child("user_directories");
    directories.map(|directories| directories.refuse(&["ldap", "replicated"])).transpose()?;
    let named = config.child("users_config").or_else(|| directories?.child("users_xml")?.child("path"));
    let loaded =
        named.map(|file| Element::load(&file.path(), config.include_file().as_deref(), sources)).transpose()?;
    let root = loaded.as_ref().unwrap_or(config);
    if root.under("users").is_empty() {
        return Err(root.mistake("there are no <users>; name their file in <users_config>"));
    }
    let reader = Reader { config, root };
    root.under("users").iter().map(|user| Ok((user.name.clone(), Arc::new(reader.user(user)?)))).collect()
}

struct Reader<'a> {
    config: &'a Element,
    root: &'a Element,
}

impl Reader<'_> {
    fn user(&self, element: &Element) -> Result<User> {
        let known = |name: &str| USER_FIELDS.contains(&name) || PASSWORD_KINDS.contains(&name);
        if let Some(other) = element.children.iter().find(|child| !known(&child.name)) {
            return Err(other.unsupported("this element"));
        }
        element.child("quota").map(|quota| self.check_quota(quota)).transpose()?;
        let mut profile = Profile::default();
        let default = self.config.text_of("default_profile").unwrap_or_else(|| "default".to_owned());
        if let Some(default) = self.find("profiles", &default) {
            self.apply(default, &mut profile, 0)?;
        }
        element.all("profile").try_for_each(|name| self.inherit(name, &mut profile, 0))?;
        let names = |list: &Element| list.children.iter().map(|database| database.text.clone()).collect();
        Ok(User {
            name: element.name.clone(),
            password: self.password(element)?,
            networks: element.child("networks").map(networks).transpose()?,
            profile,
            allowed_databases: element.child("allow_databases").map(names),
            default_database: element.text_of("default_database"),
        })
    }

    fn find(&self, section: &str, name: &str) -> Option<&Element> {
        self.root.child(section)?.child(name)
    }

    fn password(&self, user: &Element) -> Result<Password> {
        let given: Vec<_> = user.children.iter().filter(|child| PASSWORD_KINDS.contains(&&*child.name)).collect();
        let [element] = given[..] else {
            return Err(user.mistake(format!("a user needs exactly one of {}", PASSWORD_KINDS.join(", "))));
        };
        let digest = |bytes: usize| {
            let digest = hex::decode(&element.text).ok().filter(|digest| digest.len() == bytes);
            digest.ok_or_else(|| element.mistake(format!("it takes {} hexadecimal digits", 2 * bytes)))
        };
        let permission = if element.text.is_empty() { "allow_no_password" } else { "allow_plaintext_password" };
        match element.name.as_str() {
            "password_sha256_hex" => digest(Sha256::output_size()).map(Password::Sha256),
            "password_double_sha1_hex" => digest(Sha1::output_size()).map(Password::DoubleSha1),
            _ if self.config.flag(permission, true)? => Ok(Password::Sha256(Sha256::digest(&element.text).to_vec())),
            _ => Err(element.mistake(format!("<{permission}> forbids it"))),
        }
    }

    fn inherit(&self, name: &Element, profile: &mut Profile, depth: usize) -> Result<()> {
        match self.find("profiles", &name.text) {
            _ if depth > MAX_INHERITANCE => Err(name.mistake("the profile inherits from itself")),
            Some(parent) => self.apply(parent, profile, depth + 1),
            None if name.text == "default" => Ok(()),
            None => Err(name.mistake(format!("there is no profile named {}", name.text))),
        }
    }

    fn apply(&self, element: &Element, profile: &mut Profile, depth: usize) -> Result<()> {
        for child in &element.children {
            match child.name.as_str() {
                "profile" => self.inherit(child, profile, depth)?,
                "constraints" => {
                    for setting in &child.children {
                        profile.constraints.insert(setting.name.clone(), constraint(setting)?);
                    }
                }
                _ => profile.settings.push((child.name.clone(), child.text.clone(), child.place())),
            }
        }
        Ok(())
    }

    /// A quota that only counts is fine. One with a limit would not be enforced.
    fn check_quota(&self, name: &Element) -> Result<()> {
        let intervals = self.find("quotas", &name.text).into_iter().flat_map(|quota| quota.all("interval"));
        let is_limit = |field: &&Element| !matches!(field.name.as_str(), "duration" | "randomize") && field.text != "0";
        let limit = intervals.flat_map(|interval| &interval.children).find(is_limit);
        limit.map_or(Ok(()), |limit| Err(limit.unsupported("a quota with a limit")))
    }
}

fn constraint(element: &Element) -> Result<Constraint> {
    element.allow_only(&["min", "max", "readonly", "const", "changeable_in_readonly"])?;
    Ok(Constraint {
        min: element.get("min")?,
        max: element.get("max")?,
        fixed: element.child("readonly").or(element.child("const")).is_some(),
        changeable_in_readonly: element.child("changeable_in_readonly").is_some(),
    })
}

fn networks(element: &Element) -> Result<Vec<IpNet>> {
    element.refuse(&["host_regexp"])?;
    element.allow_only(&["ip", "host"])?;
    let mut networks = Vec::new();
    for ip in element.all("ip") {
        networks
            .push(network(&ip.text).ok_or_else(|| ip.mistake(format!("'{}' is not an address or a subnet", ip.text)))?);
    }
    for host in element.all("host") {
        // A name that doesn't resolve lets nobody in, until the configuration is read again.
        let addresses = (host.text.as_str(), 0).to_socket_addrs().into_iter().flatten();
        networks.extend(addresses.map(|address| IpNet::from(address.ip())));
    }
    Ok(networks)
}

/// `10.0.0.1`, `10.0.0.0/8` or `10.0.0.0/255.0.0.0`.
fn network(text: &str) -> Option<IpNet> {
    let Some((address, mask)) = text.split_once('/') else { return text.parse::<IpAddr>().ok().map(IpNet::from) };
    text.parse().ok().or_else(|| IpNet::with_netmask(address.parse().ok()?, mask.parse().ok()?).ok())
}
