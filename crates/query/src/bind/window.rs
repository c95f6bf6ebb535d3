//! Binds window functions, with their windows and frames.

use pando_sql::{self as ast, FrameBound, FrameUnits};
use pando_types::{DataType, Result, Value, error, fail};

use super::Binder;
use super::expr::default_of;
use super::scope::{CallOf, Pending, Scope};
use crate::plan::{Expr, Frame};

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
        let default = given.next().unwrap_or(default_of(&ty));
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
