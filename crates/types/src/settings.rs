//! Query settings. Each crate declares the ones that it reads, and the node joins the lists.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::time::Duration;

use crate::{Result, error};

/// The settings that differ from their defaults, as text.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Settings(BTreeMap<String, String>);

impl Settings {
    /// The caller has checked `value` with [`SettingInfo::check`].
    pub fn set(&mut self, name: impl Into<String>, value: impl Into<String>) {
        self.0.insert(name.into(), value.into());
    }

    pub fn reset(&mut self, name: &str) {
        self.0.remove(name);
    }

    /// The value, if it was set.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn changed(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    pub fn get<T: SettingValue>(&self, setting: Setting<T>) -> T {
        self.explicit(setting).or_else(|| T::parse(setting.default)).expect("a setting's default has its type")
    }

    /// The value of a limit for which 0 means none.
    pub fn limit(&self, setting: Setting<u64>) -> usize {
        Some(self.get(setting) as usize).filter(|&limit| limit > 0).unwrap_or(usize::MAX)
    }

    /// The value if it was set, for settings whose absence means something of its own.
    pub fn explicit<T: SettingValue>(&self, setting: Setting<T>) -> Option<T> {
        T::parse(self.text(setting.name)?)
    }
}

/// A typed key into [`Settings`], made by [`settings!`](crate::settings).
pub struct Setting<T> {
    pub name: &'static str,
    pub default: &'static str,
    pub value: PhantomData<T>,
}

impl<T> Clone for Setting<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Setting<T> {}

/// A row of `system.settings`.
#[derive(Clone, Copy, Debug)]
pub struct SettingInfo {
    pub name: &'static str,
    pub default: &'static str,
    pub description: &'static str,
    pub type_name: &'static str,
    pub accepts: fn(&str) -> bool,
}

impl SettingInfo {
    pub fn check(&self, value: &str) -> Result<()> {
        let Self { name, type_name, .. } = self;
        (self.accepts)(value)
            .then_some(())
            .ok_or_else(|| error!(BAD_ARGUMENTS, "Setting {name} takes {type_name}, not '{value}'"))
    }
}

pub trait SettingValue: Sized {
    const TYPE_NAME: &'static str;

    fn parse(text: &str) -> Option<Self>;
}

macro_rules! setting_values {
    ($($ty:ty as $name:literal: $parse:expr;)*) => {$(
        impl SettingValue for $ty {
            const TYPE_NAME: &'static str = $name;

            fn parse(text: &str) -> Option<Self> {
                let parse: fn(&str) -> Option<Self> = $parse;
                parse(text)
            }
        }
    )*};
}

setting_values! {
    bool as "Bool": |text| crate::text::parse_bool(text.as_bytes()).ok();
    u64 as "UInt64": |text| text.parse().ok();
    i64 as "Int64": |text| text.parse().ok();
    f64 as "Float": |text| text.parse().ok();
    String as "String": |text| Some(text.to_owned());
    Duration as "Seconds": |text| Duration::try_from_secs_f64(text.parse().ok()?).ok();
}

/// Declares settings as constants, and `SETTINGS`, the list of them.
///
/// ```text
/// settings! {
///     /// Fills the missing side of an outer join with NULL.
///     JOIN_USE_NULLS: bool = "join_use_nulls", "0";
/// }
/// ```
#[macro_export]
macro_rules! settings {
    ($($(#[doc = $doc:literal])+ $constant:ident: $ty:ty = $name:literal, $default:literal;)*) => {
        $(
            $(#[doc = $doc])+
            pub const $constant: $crate::Setting<$ty> =
                $crate::Setting { name: $name, default: $default, value: ::std::marker::PhantomData };
        )*

        pub const SETTINGS: &[$crate::SettingInfo] = &[$($crate::SettingInfo {
            name: $name,
            default: $default,
            description: concat!($($doc),+).trim_ascii(),
            type_name: <$ty as $crate::SettingValue>::TYPE_NAME,
            accepts: |text| <$ty as $crate::SettingValue>::parse(text).is_some(),
        }),*];
    };
}
