//! The parts of a URL. Like ClickHouse's, these cut text and follow no standard: what doesn't look right gives ''.

use memchr::{memchr, memchr2, memrchr};
use pando_types::{DataType, Result};

use super::strings::{of_one, rewriting};
use crate::kernel::{Call, Kernel};
use crate::registry::Registry;

pub(super) fn register(all: &mut Registry) {
    all.add("protocol", part(protocol));
    all.add("domain", part(domain));
    all.add("domainWithoutWWW", part(|url| domain(url).strip_prefix(b"www.").unwrap_or(domain(url))));
    all.add(
        "topLevelDomain",
        part(|url| {
            domain(url)
                .rsplit(|&byte| byte == b'.')
                .next()
                .filter(|last| !last.first().is_some_and(u8::is_ascii_digit))
                .unwrap_or_default()
        }),
    );
    all.add("pathFull", part(full_path));
    all.add("path", part(|url| until(full_path(url), |path| memchr2(b'?', b'#', path))));
    all.add("queryString", part(query_string));
    all.add(
        "cutQueryString",
        rewriting(|url, out| match memchr(b'?', url) {
            Some(mark) => out.extend([&url[..mark], &url[mark + 1 + query_string(url).len()..]].concat()),
            None => out.extend(url),
        }),
    );
    all.add("decodeURLComponent", rewriting(|text, out| out.extend(percent_encoding::percent_decode(text))));
    all.add("extractURLParameter", |call| {
        call.expect(&[DataType::is_string, DataType::is_string])?;
        let prefix = format!("{}=", call.text(1)?);
        Ok(Kernel::cut(move |url| {
            let parameters = memchr2(b'?', b'#', url).map_or(&[][..], |start| &url[start + 1..]);
            parameters
                .split(|byte| b"&#?".contains(byte))
                .find_map(|pair| pair.strip_prefix(prefix.as_bytes()))
                .unwrap_or_default()
        }))
    });
}

fn part(cut: impl Fn(&[u8]) -> &[u8] + Copy + Send + Sync + 'static) -> impl Fn(&Call) -> Result<Kernel> {
    of_one(move || Kernel::cut(cut))
}

fn until(text: &[u8], end: impl Fn(&[u8]) -> Option<usize>) -> &[u8] {
    &text[..end(text).unwrap_or(text.len())]
}

/// The first bytes, as far as they could be part of a protocol's name.
fn scheme(url: &[u8]) -> &[u8] {
    until(url, |url| url.iter().position(|byte| !byte.is_ascii_alphanumeric() && !b"+-.".contains(byte)))
}

fn protocol(url: &[u8]) -> &[u8] {
    let scheme = scheme(url);
    if url.get(scheme.len()) == Some(&b':') && url[0].is_ascii_alphabetic() && url.len() > scheme.len() + 3 {
        scheme
    } else {
        &[]
    }
}

fn after_protocol(url: &[u8]) -> &[u8] {
    let after_scheme = url[scheme(url).len()..].strip_prefix(b"://").filter(|rest| !rest.is_empty());
    after_scheme.or_else(|| url.strip_prefix(b"//")).unwrap_or(url)
}

/// The domain of a web address that has nothing unusual before its path.
fn usual_domain(url: &[u8]) -> Option<&[u8]> {
    const IS_USUAL: [bool; 256] = {
        let (mut table, mut byte) = ([false; 256], 0u8);
        while byte < 128 {
            table[byte as usize] = byte.is_ascii_alphanumeric() || byte == b'.' || byte == b'-';
            byte += 1;
        }
        table
    };
    let rest = url.strip_prefix(b"https://").or_else(|| url.strip_prefix(b"http://"))?;
    let (host, after) = rest.split_at(rest.iter().position(|&byte| !IS_USUAL[usize::from(byte)]).unwrap_or(rest.len()));
    let has_inner_dot = host.iter().rev().position(|&byte| byte == b'.')? > 0;
    (has_inner_dot && after.first().is_none_or(|&byte| byte == b'/')).then_some(host)
}

fn domain(url: &[u8]) -> &[u8] {
    let host = usual_domain(url).unwrap_or_else(|| any_domain(url));
    if host.starts_with(b".") { &[] } else { host }
}

/// The host ends at the first colon, so a URL that has a password has no domain.
fn any_domain(url: &[u8]) -> &[u8] {
    let authority = until(after_protocol(url), |rest| rest.iter().position(|byte| b":/?#".contains(byte)));
    let host = &authority[memrchr(b'@', authority).map_or(0, |at| at + 1)..];
    let has_inner_dot = memrchr(b'.', host).is_some_and(|dot| dot + 1 < host.len());
    if has_inner_dot && !authority.iter().any(|byte| b" \t<>%{}|\\^~[];=&".contains(byte)) { host } else { &[] }
}

fn full_path(url: &[u8]) -> &[u8] {
    let rest = memchr(b'/', url).map_or(&[][..], |slash| &url[slash..]);
    rest.strip_prefix(b"//").map_or(rest, |host| &host[memchr(b'/', host).unwrap_or(host.len())..])
}

fn query_string(url: &[u8]) -> &[u8] {
    memchr(b'?', url).map_or(&[], |mark| until(&url[mark + 1..], |query| memchr(b'#', query)))
}
