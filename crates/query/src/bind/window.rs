//! Binds window functions, and plans them and `arrayJoin` where they are first needed.

use pando_sql::{self as ast, FrameBound, FrameUnits};
use pando_types::{DataType, Result, Value, error, fail};

use super::Binder;
use super::scope::{CallOf, Pending, Scope};
use crate::plan::{Expr, Frame, Node, Plan, Window};

pub(super) const WHOLE_PARTITION: Frame = Frame { rows: true, start: None, end: None };

impl Binder {
    pub(super) fn window_call(
        &mut self,
        function: &ast::Function,
        window: &ast::Window,
        scope: &mut Scope,
    ) -> Result<Expr> {
        let window = with_its_base(window.clone(), &scope.named_windows)?;
        if window.order_by.iter().any(|key| key.fill.is_some()) {
            fail!(NOT_IMPLEMENTED, "WITH FILL cannot be used in a window");
        }
        let mut call = self.call_of(function, scope)?;
        let (partition_by, order_by) =
            (self.exprs(&window.partition_by, scope)?, self.order_by(&window.order_by, &[], scope)?);
        let mut frame = self.frame(window.frame.as_ref(), scope)?;
        let measures_key =
            !frame.rows && [frame.start, frame.end].iter().any(|offset| offset.is_some_and(|offset| offset != 0));
        let is_measurable = |ty: &DataType| ty.width().is_some() && ty.scale() == 0;
        if measures_key && !matches!(order_by.as_slice(), [only] if is_measurable(&only.expr.ty)) {
            fail!(
                BAD_ARGUMENTS,
                "A RANGE frame with an offset needs exactly one ORDER BY key, which is a number, Date or DateTime"
            );
        }
        let name = call.function.to_ascii_lowercase().replace('_', "");
        let ty = match (name.as_str(), call.arguments.len()) {
            ("rownumber" | "rank" | "denserank", 0) => DataType::UInt64,
            ("percentrank", 0) => DataType::Float64,
            ("ntile", 1)
                if call.arguments[0].as_constant().and_then(Value::as_u64).is_some_and(|buckets| buckets > 0) =>
            {
                DataType::UInt64
            }
            ("lag" | "lead" | "laginframe" | "leadinframe", 1..=3) | ("nthvalue", 2) => {
                self.complete_lookup(&mut call)?
            }
            _ => {
                let ty = call.resolve()?.result_type().clone();
                return self.defer(Pending::Window { call, partition_by, order_by, frame }, ty, scope);
            }
        };
        if matches!(name.as_str(), "lag" | "lead") {
            frame = WHOLE_PARTITION;
        }
        call.function = name.replace("inframe", "");
        self.defer(Pending::Window { call, partition_by, order_by, frame }, ty, scope)
    }

    /// Gives a function that reads another row all three of its arguments: the value, an offset and a default.
    fn complete_lookup(&self, call: &mut CallOf) -> Result<DataType> {
        let (ty, mut given) =
            (call.arguments[0].ty.plain().clone(), call.arguments.drain(1..).collect::<Vec<_>>().into_iter());
        let offset = given.next().unwrap_or(Expr::constant(DataType::Int64, 1i64));
        if !offset.ty.is_integer() {
            fail!(BAD_ARGUMENTS, "The offset of {} must be an integer", call.function);
        }
        let default = given.next().unwrap_or(Expr::constant(ty.clone(), ty.default_value()));
        let ty = pando_functions::supertype([&ty, &default.ty])?;
        call.arguments[0] = call.arguments[0].clone().cast(&ty, self.zone)?;
        call.arguments.extend([offset.cast(&DataType::Int64, self.zone)?, default.cast(&ty, self.zone)?]);
        Ok(ty)
    }

    fn frame(&mut self, frame: Option<&ast::Frame>, scope: &mut Scope) -> Result<Frame> {
        let Some(frame) = frame else { return Ok(Frame { rows: false, start: None, end: Some(0) }) };
        if frame.units == FrameUnits::Groups {
            fail!(NOT_IMPLEMENTED, "GROUPS frames are not supported");
        }
        let mut offset = |bound: &FrameBound| match bound {
            FrameBound::CurrentRow => Ok(Some(0)),
            FrameBound::Preceding(None) | FrameBound::Following(None) => Ok(None),
            FrameBound::Preceding(Some(distance)) | FrameBound::Following(Some(distance)) => {
                let distance =
                    self.expr(distance, scope)?.as_constant().and_then(Value::as_i64).filter(|distance| *distance >= 0);
                let distance = distance.ok_or_else(|| {
                    error!(BAD_ARGUMENTS, "A frame's offset must be a constant integer that is not negative")
                })?;
                Ok::<_, pando_types::Error>(Some(if matches!(bound, FrameBound::Preceding(_)) {
                    -distance
                } else {
                    distance
                }))
            }
        };
        let (start, end) = (offset(&frame.start)?, offset(&frame.end)?);
        if frame.start == FrameBound::Following(None)
            || frame.end == FrameBound::Preceding(None)
            || start.zip(end).is_some_and(|(start, end)| start > end)
        {
            fail!(BAD_ARGUMENTS, "A frame cannot start after its end");
        }
        Ok(Frame { rows: frame.units == FrameUnits::Rows, start, end })
    }

    /// Adds the operators for the window functions and `arrayJoin`s that `exprs` read.
    pub(super) fn plan_pending<'a>(
        &mut self,
        mut plan: Plan,
        exprs: impl IntoIterator<Item = &'a Expr>,
        scope: &mut Scope,
    ) -> Result<Plan> {
        let needed = scope.needed_by(exprs.into_iter().flat_map(Expr::columns).collect());
        let mut due: Vec<_> = scope.pending.extract_if(.., |(slot, _)| needed.contains(&slot.id)).collect();
        while let Some((slot, first)) = due.first().cloned() {
            match &first {
                Pending::Unnest(array) => {
                    let arrays;
                    (plan, arrays) = self.with_columns(plan, [array.clone()]);
                    plan = plan.then(Node::Unnest { arrays: vec![(arrays[0].clone(), slot)], left: false });
                    due.remove(0);
                }
                Pending::Window { partition_by, order_by, .. } => {
                    // Calls over the same window share one sort, unless they wait for another pending call.
                    let waiting: Vec<_> = due.iter().map(|(slot, _)| slot.id).collect();
                    let shares_it = |(_, other): &mut (_, Pending)| {
                        matches!(other, Pending::Window { partition_by: by, order_by: order, .. } if by == partition_by && order == order_by)
                            && !other.columns().iter().any(|id| waiting.contains(id))
                    };
                    let (mut computed, mut calls) = (Vec::new(), Vec::new());
                    for (output, pending) in due.extract_if(.., shares_it) {
                        if let Pending::Window { call, frame, .. } = pending {
                            calls.push((self.planned_call(call, output, &mut computed), frame));
                        }
                    }
                    let partition_by = self.slots_for(partition_by.iter().cloned(), &mut computed);
                    let keys;
                    (plan, keys) = self.sort_keys(plan.extend(computed), order_by.clone());
                    plan = plan.then(Node::Window(Window { partition_by, order_by: keys, calls }));
                }
                Pending::Aggregate(_) | Pending::Grouping(_) => {
                    fail!(ILLEGAL_AGGREGATION, "An aggregate function cannot be used here")
                }
            }
        }
        Ok(plan)
    }
}

/// A window can extend only one that was named before it, so this ends.
fn with_its_base(window: ast::Window, named: &[(String, ast::Window)]) -> Result<ast::Window> {
    let Some(name) = &window.base else { return Ok(window) };
    let index = named
        .iter()
        .position(|(own, _)| own == name)
        .ok_or_else(|| error!(BAD_ARGUMENTS, "Window {name} is not defined"))?;
    let base = with_its_base(named[index].1.clone(), &named[..index])?;
    let order_by = if window.order_by.is_empty() { base.order_by } else { window.order_by };
    Ok(ast::Window {
        base: None,
        partition_by: [base.partition_by, window.partition_by].concat(),
        order_by,
        frame: window.frame.or(base.frame),
    })
}
