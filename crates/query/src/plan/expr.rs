//! Typed expressions over a plan's columns.

use std::collections::{BTreeSet, HashMap};
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use pando_functions::{Argument, Function};
use pando_types::{DataType, Result, TimeZone, Value};
use serde::{Deserialize, Serialize};

use super::{Id, Plan, Slot};

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Expr {
    pub ty: DataType,
    pub kind: Arc<Kind>,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Kind {
    Column(Id),
    Constant(Value),
    Call {
        function: String,
        arguments: Vec<Expr>,
        can_fail: bool,
        volatile: bool,
    },
    /// `arrayMap`, from which every function that takes a lambda is made.
    Map {
        parameters: Vec<Slot>,
        arrays: Vec<Expr>,
        body: Expr,
    },
    /// `value` has the type of the set's one column, but may be Nullable.
    In {
        value: Expr,
        set: Arc<Set>,
    },
}

/// The right side of `IN`.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Set {
    pub id: Id,
    pub plan: Plan,
    /// Whether it is computed once, by the node that took the query. Otherwise each shard computes its own.
    pub global: bool,
}

impl PartialEq for Set {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Set {}

impl Hash for Set {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

impl Expr {
    pub fn new(ty: DataType, kind: Kind) -> Self {
        Self { ty, kind: Arc::new(kind) }
    }

    pub fn constant(ty: DataType, value: impl Into<Value>) -> Self {
        Self::new(ty, Kind::Constant(value.into()))
    }

    pub fn string(text: &str) -> Self {
        Self::constant(DataType::String, text)
    }

    /// Checks the call, and folds it if its arguments are constants.
    pub fn call(name: &str, arguments: Vec<Self>, zone: TimeZone) -> Result<Self> {
        let known: Vec<_> = arguments.iter().map(Self::argument).collect();
        let function = Function::resolve(name, &known, zone)?;
        let (ty, volatile) = (function.result_type().clone(), function.is_volatile());
        // A call that fails is left to fail when it runs, since it may stand in a branch that no row takes.
        if !volatile
            && known.iter().all(|argument| argument.constant.is_some())
            && let Ok(value) = function.call_on_constants(&known)
        {
            return Ok(Self::constant(ty, value));
        }
        Ok(Self::new(
            ty,
            Kind::Call { function: function.name().to_owned(), arguments, can_fail: function.can_fail(), volatile },
        ))
    }

    pub fn cast(self, to: &DataType, zone: TimeZone) -> Result<Self> {
        if self.ty == *to { Ok(self) } else { Self::call("CAST", vec![self, Self::string(&to.to_string())], zone) }
    }

    pub fn within(self, set: Arc<Set>) -> Self {
        Self::new(DataType::UInt8.nullable_if(self.ty.is_nullable()), Kind::In { value: self, set })
    }

    pub fn argument(&self) -> Argument {
        Argument { ty: self.ty.clone(), constant: self.as_constant().cloned() }
    }

    pub fn as_constant(&self) -> Option<&Value> {
        if let Kind::Constant(value) = &*self.kind { Some(value) } else { None }
    }

    pub fn as_column(&self) -> Option<Id> {
        if let Kind::Column(id) = *self.kind { Some(id) } else { None }
    }

    pub fn as_call(&self) -> Option<(&str, &[Self])> {
        if let Kind::Call { function, arguments, .. } = &*self.kind { Some((function, arguments)) } else { None }
    }

    /// The conditions that this one joins with `and`.
    pub fn conjuncts(&self) -> Vec<Self> {
        match self.as_call() {
            Some(("and", operands)) => operands.iter().flat_map(Self::conjuncts).collect(),
            _ => vec![self.clone()],
        }
    }

    pub fn children(&self) -> impl Iterator<Item = &Self> {
        let (many, one) = match &*self.kind {
            Kind::Column(_) | Kind::Constant(_) => (&[][..], None),
            Kind::Call { arguments, .. } => (&arguments[..], None),
            Kind::Map { arrays, body, .. } => (&arrays[..], Some(body)),
            Kind::In { value, .. } => (&[][..], Some(value)),
        };
        many.iter().chain(one)
    }

    pub fn visit<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        visit(self);
        self.children().for_each(|child| child.visit(visit));
    }

    fn any(&self, test: fn(&Kind) -> bool) -> bool {
        test(&self.kind) || self.children().any(|child| child.any(test))
    }

    pub fn size(&self) -> usize {
        1 + self.children().map(Self::size).sum::<usize>()
    }

    pub fn can_fail(&self) -> bool {
        self.any(|kind| {
            matches!(kind, Kind::Call { can_fail: true, .. })
                || matches!(kind, Kind::Map { arrays, .. } if arrays.len() > 1)
        })
    }

    pub fn is_volatile(&self) -> bool {
        self.any(|kind| matches!(kind, Kind::Call { volatile: true, .. }))
    }

    /// The columns that it reads, without the parameters of its own lambdas.
    pub fn columns(&self) -> BTreeSet<Id> {
        let (mut read, mut parameters) = (BTreeSet::new(), Vec::new());
        self.visit(&mut |expr| match &*expr.kind {
            Kind::Column(id) => read.extend([*id]),
            Kind::Map { parameters: own, .. } => parameters.extend(own.iter().map(|slot| slot.id)),
            _ => {}
        });
        read.retain(|id| !parameters.contains(id));
        read
    }

    pub fn sets(&self) -> Vec<Arc<Set>> {
        let mut sets = Vec::new();
        self.visit(&mut |expr| {
            sets.extend(if let Kind::In { set, .. } = &*expr.kind { Some(set.clone()) } else { None })
        });
        sets
    }

    /// Replaces the outermost subexpressions for which `replace` has something, of the same type.
    pub fn rewrite(&self, replace: &mut impl FnMut(&Self) -> Option<Self>) -> Self {
        if let Some(replacement) = replace(self) {
            return replacement;
        }
        let mut kind = (*self.kind).clone();
        let (many, one) = match &mut kind {
            Kind::Column(_) | Kind::Constant(_) => return self.clone(),
            Kind::Call { arguments, .. } => (&mut arguments[..], None),
            Kind::Map { arrays, body, .. } => (&mut arrays[..], Some(body)),
            Kind::In { value, .. } => (&mut [][..], Some(value)),
        };
        many.iter_mut().chain(one).for_each(|child| *child = child.rewrite(replace));
        Self::new(self.ty.clone(), kind)
    }

    pub fn substitute(&self, definitions: &HashMap<Id, Self>) -> Self {
        self.rewrite(&mut |expr| definitions.get(&expr.as_column()?).cloned())
    }

    /// Swaps each set for the one that `replace` gives.
    pub fn with_sets(&self, replace: &impl Fn(&Arc<Set>) -> Arc<Set>) -> Self {
        self.rewrite(&mut |expr| match &*expr.kind {
            Kind::In { value, set } => {
                Some(Self::new(expr.ty.clone(), Kind::In { value: value.with_sets(replace), set: replace(set) }))
            }
            _ => None,
        })
    }
}
