//! A `multipart/form-data` body, which carries parameters and external tables.

use itertools::Itertools;
use memchr::memmem;
use pando_formats::{ByteStream, Decoder, InputBlock, Limits, Options};
use pando_types::{DataType, Field, Result, Settings, TimeZone, error, fail};

use super::{Asked, text};
use crate::http::body::read_prefix;

/// A form is held in memory.
const MAX_FORM_BYTES: usize = 1 << 30;

impl Asked<'_> {
    pub fn multipart_boundary(&self) -> Option<String> {
        attribute(self.header("content-type").filter(|ty| ty.starts_with("multipart/form-data"))?, "boundary")
    }

    /// Reads the body as a form. Its plain fields become parameters, and each of its files a table.
    pub async fn take_form(
        &mut self,
        boundary: &str,
        data: &mut ByteStream,
        zone: TimeZone,
        limits: Limits,
    ) -> Result<Vec<(String, Vec<Field>, Vec<InputBlock>)>> {
        let (mut form, most) = (b"\r\n".to_vec(), MAX_FORM_BYTES.min(limits.block_bytes));
        if !read_prefix(data, &mut form, most).await? {
            fail!(TOO_MANY_BYTES, "A form may hold at most {most} bytes");
        }
        let (delimiter, mut files) = (format!("\r\n--{boundary}"), Vec::new());
        let starts = memmem::find_iter(&form, &delimiter).collect_vec();
        let malformed = || error!(BAD_ARGUMENTS, "The body is not a whole multipart form");
        starts.last().filter(|&last| form[last + delimiter.len()..].starts_with(b"--")).ok_or_else(malformed)?;
        for (start, end) in starts.into_iter().tuple_windows() {
            let part = &form[start + delimiter.len()..end];
            let split = memmem::find(part, b"\r\n\r\n").ok_or_else(malformed)?;
            let (headers, content) = (text(&part[..split]), &part[split + 4..]);
            let disposition =
                headers.lines().find(|line| line.to_ascii_lowercase().starts_with("content-disposition:"));
            let name = disposition.and_then(|line| attribute(line, "name")).ok_or_else(malformed)?;
            match disposition.and_then(|line| attribute(line, "filename")) {
                Some(_) => files.push((name, content)),
                None => self.parameters.push((name, content.to_vec())),
            }
        }
        let options = Options::new(&Settings::default(), zone)?.with_limits(limits);
        files.into_iter().map(|(name, content)| self.table(name, content, &options)).collect()
    }

    fn table(
        &mut self,
        name: String,
        content: &[u8],
        options: &Options,
    ) -> Result<(String, Vec<Field>, Vec<InputBlock>)> {
        let mut take = |suffix: &str| {
            let key = format!("{name}_{suffix}");
            self.parameter(&key).inspect(|_| self.parameters.retain(|(known, _)| *known != key))
        };
        let (structure, types, format) = (take("structure"), take("types"), take("format"));
        let columns = structure
            .or(types)
            .ok_or_else(|| error!(BAD_ARGUMENTS, "The table {name} needs {name}_structure or {name}_types"))?;
        let DataType::Tuple(elements) = format!("Tuple({columns})").parse()? else {
            fail!(BAD_ARGUMENTS, "Cannot read the columns of {name}")
        };
        let named = |(field, number): (Field, usize)| {
            if field.name.is_empty() { Field::new(format!("_{number}"), field.ty) } else { field }
        };
        let fields = elements.into_iter().zip(1..).map(named).collect_vec();
        let format = format.as_deref().unwrap_or("TabSeparated").parse()?;
        let blocks = Decoder::new(format, &fields, options, content, None)?.try_collect()?;
        Ok((name, fields, blocks))
    }
}

/// The value of `name=value` among a header's attributes.
fn attribute(header: &str, name: &str) -> Option<String> {
    let value = header
        .split(';')
        .filter_map(|pair| pair.trim().split_once('='))
        .find(|(key, _)| key.eq_ignore_ascii_case(name))?
        .1;
    Some(value.trim_matches('"').to_owned())
}
