//! The definition of a window, after `OVER` or in `WINDOW`.

use pando_types::Result;

use super::Parser;
use crate::operators::Precedence;
use crate::{Frame, FrameBound, FrameUnits, Window};

impl Parser<'_> {
    pub(super) fn window(&mut self) -> Result<Window> {
        let units = [("ROWS", FrameUnits::Rows), ("RANGE", FrameUnits::Range), ("GROUPS", FrameUnits::Groups)];
        self.expect("(")?;
        let named = self.at_name() && !self.at_any(&["PARTITION BY", "ORDER BY", "ROWS", "RANGE", "GROUPS"]);
        let window = Window {
            base: named.then(|| self.name()).transpose()?,
            partition_by: self.after("PARTITION BY", |p| p.list(Self::named_expr))?.unwrap_or_default(),
            order_by: self.after("ORDER BY", |p| p.list(Self::order_by))?.unwrap_or_default(),
            frame: self.choose(&units).map(|units| self.frame(units)).transpose()?,
        };
        self.expect(")")?;
        Ok(window)
    }

    fn frame(&mut self, units: FrameUnits) -> Result<Frame> {
        let has_end = self.eat("BETWEEN");
        let start = self.frame_bound()?;
        let end = if has_end { self.behind("AND", Self::frame_bound)? } else { FrameBound::CurrentRow };
        Ok(Frame { units, start, end })
    }

    fn frame_bound(&mut self) -> Result<FrameBound> {
        if self.eat("CURRENT ROW") {
            return Ok(FrameBound::CurrentRow);
        }
        let offset = if self.eat("UNBOUNDED") { None } else { Some(self.operand_of(Precedence::Between)?) };
        match self.choose(&[("PRECEDING", true), ("FOLLOWING", false)]) {
            Some(true) => Ok(FrameBound::Preceding(offset)),
            Some(false) => Ok(FrameBound::Following(offset)),
            None => Err(self.expected("PRECEDING or FOLLOWING")),
        }
    }
}
