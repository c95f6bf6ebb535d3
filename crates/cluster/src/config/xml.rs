//! A configuration file as one tree: its overrides merged in and its substitutions made.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::SystemTime;

use pando_types::text::parse_bool;
use pando_types::{Error, Result, error};

/// Where substitutions come from when `include_from` names no file.
const DEFAULT_INCLUDE_FILE: &str = "/etc/metrika.xml";

/// The most levels of elements, substitutions included. A substitution that includes itself ends here.
const MAX_DEPTH: usize = 64;

/// Attributes that say how to merge an element, and so play no part in matching it.
const DIRECTIVES: &[&str] = &["replace", "remove", "incl", "from_env", "from_zk", "optional"];

/// The files and folders that were read, each with its time of change just before.
#[derive(Clone, Debug, Default)]
pub struct Sources(Vec<(PathBuf, Option<SystemTime>)>);

impl Sources {
    fn note<'a>(&mut self, path: &'a Path) -> &'a Path {
        self.0.push((path.to_owned(), modified(path)));
        path
    }

    pub fn have_changed(&self) -> bool {
        self.0.iter().any(|(path, then)| modified(path) != *then)
    }
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|metadata| metadata.modified()).ok()
}

#[derive(Clone, Debug)]
pub struct Element {
    pub name: String,
    pub text: String,
    pub children: Vec<Element>,
    attributes: BTreeMap<String, String>,
    file: Arc<Path>,
    line: u32,
}

impl Element {
    /// One that sets nothing.
    pub fn empty() -> Self {
        let (name, text, children, attributes) = Default::default();
        Self { name, text, children, attributes, file: Path::new("").into(), line: 0 }
    }

    /// An element that no file has, whose children have these names and texts.
    pub fn holding<'a>(leaves: impl IntoIterator<Item = (&'a str, String)>) -> Self {
        let leaf = |(name, text): (&str, String)| Self { name: name.to_owned(), text, ..Self::empty() };
        Self { children: leaves.into_iter().map(leaf).collect(), ..Self::empty() }
    }

    /// Reads `x.xml`, and then the files in `x.d` and `conf.d` beside it in the order of their names.
    pub fn load(file: &Path, include_from: Option<&Path>, sources: &mut Sources) -> Result<Self> {
        let mut root = Self::read(sources.note(file))?;
        for path in overrides(file, sources)? {
            root.merge(Self::read(sources.note(&path))?);
        }
        let default = || Some(PathBuf::from(DEFAULT_INCLUDE_FILE)).filter(|file| sources.note(file).exists());
        let include_file = root.include_file().or(include_from.map(Path::to_owned)).or_else(default);
        root.substitute(include_file.map(|file| Self::read(sources.note(&file))).transpose()?.as_ref(), 0)?;
        Ok(root)
    }

    pub fn include_file(&self) -> Option<PathBuf> {
        let mut element = self.child("include_from")?.clone();
        element.substitute(None, 0).ok()?;
        Some(element.path())
    }

    fn read(file: &Path) -> Result<Self> {
        let text = std::fs::read_to_string(file).map_err(|error| Error::from(error).context(file.display()))?;
        let document = roxmltree::Document::parse(&text)
            .map_err(|error| error!(INVALID_CONFIG_PARAMETER, "{}: {error}", file.display()))?;
        let root = Self::convert(document.root_element(), &file.into(), 0)?;
        match root.name.as_str() {
            "clickhouse" | "yandex" => Ok(root),
            _ => Err(root.mistake("the root element must be <clickhouse> or <yandex>")),
        }
    }

    fn convert(node: roxmltree::Node<'_, '_>, file: &Arc<Path>, depth: usize) -> Result<Self> {
        let text: String = node.children().filter(|child| child.is_text()).filter_map(|child| child.text()).collect();
        let mut element = Self {
            name: node.tag_name().name().to_owned(),
            text: text.trim().to_owned(),
            children: Vec::new(),
            attributes: node.attributes().map(|pair| (pair.name().to_owned(), pair.value().to_owned())).collect(),
            file: file.clone(),
            line: node.document().text_pos_at(node.range().start).row,
        };
        element.check_depth(depth)?;
        let children = node.children().filter(|child| child.is_element());
        element.children = children.map(|child| Self::convert(child, file, depth + 1)).collect::<Result<_>>()?;
        Ok(element)
    }

    fn check_depth(&self, depth: usize) -> Result<()> {
        if depth > MAX_DEPTH { Err(self.mistake("elements are nested too deeply")) } else { Ok(()) }
    }

    fn has(&self, attribute: &str) -> bool {
        self.attributes.contains_key(attribute)
    }

    fn identity(&self) -> (&str, Vec<(&String, &String)>) {
        (&self.name, self.attributes.iter().filter(|(name, _)| !DIRECTIVES.contains(&name.as_str())).collect())
    }

    /// Each child of `other` pairs with the next child here that has its name and attributes, or else is added.
    fn merge(&mut self, other: Self) {
        if other.children.is_empty() || !other.text.is_empty() {
            if !other.text.is_empty() {
                self.attributes.retain(|name, _| !matches!(name.as_str(), "incl" | "from_env"));
            }
            (self.text, self.file, self.line) = (other.text, other.file, other.line);
        }
        self.attributes.extend(other.attributes);
        let mut unpaired: Vec<_> = (0..self.children.len()).collect();
        let mut removed = Vec::new();
        for child in other.children {
            let paired = unpaired.iter().position(|&index| self.children[index].identity() == child.identity());
            match paired.map(|position| unpaired.remove(position)) {
                Some(index) if child.has("remove") => removed.push(index),
                Some(index) if child.has("replace") => self.children[index] = child,
                Some(index) => self.children[index].merge(child),
                None if child.has("remove") => {}
                None => self.children.push(child),
            }
        }
        removed.sort_unstable();
        removed.into_iter().rev().for_each(|index| drop(self.children.remove(index)));
    }

    /// Resolves `incl` and `from_env` in this subtree. Returns false if the element is optional and has no value.
    fn substitute(&mut self, includes: Option<&Self>, depth: usize) -> Result<bool> {
        self.check_depth(depth)?;
        if self.has("from_zk") {
            return Err(self.unsupported("from_zk"));
        }
        if let Some(variable) = self.attributes.get("from_env") {
            match std::env::var(variable) {
                Ok(value) => self.text = value,
                Err(_) if self.has("optional") => return Ok(false),
                Err(_) if self.has("replace") || !self.text.is_empty() => {}
                // An empty value in its place could be an empty password.
                Err(_) => return Err(self.mistake(format!("the environment variable {variable} is not set"))),
            }
        }
        if let Some(name) = self.attributes.get("incl") {
            match includes.and_then(|includes| includes.child(name)) {
                Some(included) => self.include(included.clone()),
                None if self.has("optional") => return Ok(false),
                None if self.name.starts_with("password") || self.name == "secret" => {
                    return Err(self.mistake(format!("there is no substitution named {name}")));
                }
                None => {}
            }
        }
        for mut child in std::mem::take(&mut self.children) {
            if child.has("remove") || !child.substitute(includes, depth + 1)? {
                continue;
            }
            if child.name == "include" { self.children.extend(child.children) } else { self.children.push(child) }
        }
        Ok(true)
    }

    fn include(&mut self, included: Self) {
        if self.has("replace") {
            self.children.clear();
        }
        self.text = included.text;
        self.children.extend(included.children);
    }

    pub fn child(&self, name: &str) -> Option<&Self> {
        self.children.iter().find(|child| child.name == name)
    }

    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Self> {
        self.children.iter().filter(move |child| child.name == name)
    }

    /// The children of the child called `name`.
    pub fn under(&self, name: &str) -> &[Self] {
        self.child(name).map_or(&[], |child| &child.children)
    }

    pub fn parse<T: FromStr<Err: Display>>(&self) -> Result<T> {
        self.text.parse().map_err(|error| self.mistake(format!("cannot read '{}': {error}", self.text)))
    }

    pub fn get<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        self.child(name).map(Self::parse).transpose()
    }

    pub fn required<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        self.get(name)?.ok_or_else(|| self.mistake(format!("<{name}> is missing")))
    }

    pub fn text_of(&self, name: &str) -> Option<String> {
        self.child(name).map(|child| child.text.clone())
    }

    pub fn flag(&self, name: &str, default: bool) -> Result<bool> {
        let Some(child) = self.child(name) else { return Ok(default) };
        parse_bool(child.text.as_bytes()).map_err(|_| child.mistake("it takes true, false, 1 or 0"))
    }

    /// The text as a path. A relative one starts at the main file's folder, where its overrides' folder is too.
    pub fn path(&self) -> PathBuf {
        let folder = self.file.parent().unwrap_or(Path::new(""));
        let is_override = folder.extension().is_some_and(|extension| extension == "d");
        folder.parent().filter(|_| is_override).unwrap_or(folder).join(&self.text)
    }

    /// Fails if there is a child that is not one of `known`, which is likely a misspelling.
    pub fn allow_only(&self, known: &[&str]) -> Result<()> {
        match self.children.iter().find(|child| !known.contains(&child.name.as_str())) {
            Some(child) => Err(child.mistake(format!("<{}> takes only {}", self.name, known.join(", ")))),
            None => Ok(()),
        }
    }

    /// Fails if one of `names` is used: it would change results or restrict access, so it must not be passed over.
    pub fn refuse(&self, names: &[&str]) -> Result<()> {
        let is_used = |child: &&Self| !child.children.is_empty() || !child.text.is_empty();
        let used = self.children.iter().filter(is_used).find(|child| names.contains(&child.name.as_str()));
        used.map_or(Ok(()), |child| Err(child.unsupported("this element")))
    }

    /// The file, line and element, for messages.
    pub fn place(&self) -> String {
        format!("{}, line {}, <{}>", self.file.display(), self.line, self.name)
    }

    pub fn mistake(&self, problem: impl Display) -> Error {
        error!(INVALID_CONFIG_PARAMETER, "{}: {problem}", self.place())
    }

    pub fn unsupported(&self, what: &str) -> Error {
        error!(NOT_IMPLEMENTED, "{}: {what} is not supported", self.place())
    }
}

fn overrides(file: &Path, sources: &mut Sources) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for folder in
        [file.with_extension("d"), file.with_file_name("conf.d")].iter().filter(|folder| sources.note(folder).is_dir())
    {
        for entry in std::fs::read_dir(folder).map_err(|error| Error::from(error).context(folder.display()))? {
            let path = entry?.path();
            let hidden = path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
            match path.extension().and_then(|extension| extension.to_str()) {
                Some("xml" | "conf") if !hidden => files.push(path),
                Some("yaml" | "yml") if !hidden => {
                    return Err(error!(NOT_IMPLEMENTED, "{}: YAML is not supported; write it as XML", path.display()));
                }
                _ => {}
            }
        }
    }
    files.sort();
    Ok(files)
}
