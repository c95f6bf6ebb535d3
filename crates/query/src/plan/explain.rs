//! A plan as text, for `EXPLAIN`.

use std::collections::HashMap;

use pando_types::{TimeZone, text};

use super::{AggregateCall, Expr, Id, Kind, Node, Plan, Slot, SortKey};

/// How much of a constant is shown, in characters.
const SHOWN_CHARACTERS: usize = 60;

impl Plan {
    /// A line per operator, each indented under the one that reads it.
    pub fn explain(&self) -> Vec<String> {
        Printer::default().lines(self, false)
    }

    /// The line of the top operator, if it has one. A filter on a scan runs within the scan.
    pub fn label(&self) -> Option<String> {
        let mut printer = Printer::default();
        let below: Vec<_> = self.inputs.iter().flat_map(|input| printer.lines(input, false)).collect();
        let own = printer.describe(&self.node)?;
        let is_within_scan =
            matches!((&self.node, &self.inputs[..]), (Node::Filter(_), [Plan { node: Node::Scan(_), .. }]));
        Some(if is_within_scan { format!("{}: {own}", below[0]) } else { own })
    }
}

/// Knows what to call each column that has been defined so far.
#[derive(Default)]
struct Printer(HashMap<Id, String>);

fn list<T>(items: impl IntoIterator<Item = T>, show: impl FnMut(T) -> String) -> String {
    items.into_iter().map(show).collect::<Vec<_>>().join(", ")
}

impl Printer {
    fn lines(&mut self, plan: &Plan, on_shards: bool) -> Vec<String> {
        let on_shards = on_shards || matches!(plan.node, Node::Gather(_));
        let mut below = Vec::new();
        for (index, input) in plan.inputs.iter().enumerate() {
            below.extend(match &plan.node {
                Node::Join(join) if index == 1 && on_shards => {
                    self.right_side("Right side".into(), input, join.global, true)
                }
                _ => self.lines(input, on_shards),
            });
        }
        for set in plan.node.sets() {
            below.extend(self.right_side(format!("Set {}", set.id.0), &set.plan, set.global, on_shards));
        }
        match self.describe(&plan.node) {
            Some(line) => std::iter::once(line).chain(below.into_iter().map(|line| format!("  {line}"))).collect(),
            None => below,
        }
    }

    fn right_side(&mut self, name: String, plan: &Plan, global: bool, on_shards: bool) -> Vec<String> {
        let how = match (on_shards, global) {
            (false, _) => "",
            (true, false) => ", computed by each shard",
            (true, true) => ", computed once, then broadcast if small and shuffled if large",
        };
        let lines = self.lines(plan, on_shards && !global).into_iter().map(|line| format!("  {line}"));
        std::iter::once(name + how).chain(lines).collect()
    }

    fn describe(&mut self, node: &Node) -> Option<String> {
        Some(match node {
            Node::Scan(scan) => {
                self.0.extend(scan.columns.iter().map(|(name, slot)| (slot.id, name.clone())));
                let name = scan.name.iter().flat_map(|(database, table)| database.iter().chain([table]));
                let table = name
                    .cloned()
                    .reduce(|database, table| format!("{database}.{table}"))
                    .unwrap_or("a table function".into());
                format!(
                    "Scan {table}{} ({})",
                    if scan.is_final { " FINAL" } else { "" },
                    list(&scan.columns, |(name, _)| name.clone())
                )
            }
            Node::Values { batch, .. } => format!("Values ({} rows, held in the plan)", batch.rows),
            Node::Numbers { column, .. } => {
                self.0.insert(column.id, "number".into());
                "Numbers".into()
            }
            Node::Filter(conditions) => format!("Filter {}", list(conditions, |condition| self.expr(condition))),
            Node::Project(exprs) => {
                let named: Vec<_> = exprs.iter().map(|(id, expr)| (*id, self.expr(expr))).collect();
                let computed =
                    list(exprs.iter().filter(|(_, expr)| expr.as_column().is_none()), |(_, expr)| self.expr(expr));
                self.0.extend(named);
                (!computed.is_empty()).then(|| format!("Compute {computed}"))?
            }
            Node::Aggregate { keys, calls } => {
                let by = if keys.is_empty() { String::new() } else { format!(" by {}", self.slots(keys)) };
                let step = if calls.iter().any(|call| call.partial) { "Partial aggregate" } else { "Aggregate" };
                format!("{step} ({}){by}", list(calls, |call| self.call(call)))
            }
            Node::Totals { .. } => "Totals".into(),
            Node::Join(join) => {
                let keys = join
                    .keys
                    .iter()
                    .map(|(left, right)| format!("{} = {}", self.column(left.id), self.column(right.id)));
                format!(
                    "{:?} join on ({})",
                    join.kind,
                    list(keys.chain(join.residual.iter().map(|more| self.expr(more))), |text| text)
                )
            }
            Node::Sort { keys, limit: None } => format!("Sort by {}", self.order(keys)),
            Node::Sort { keys, limit: Some(limit) } => format!("Top {limit} by {}", self.order(keys)),
            Node::Limit { offset, count, by } => {
                let by = if by.is_empty() { String::new() } else { format!(" by {}", self.slots(by)) };
                format!("Limit {} offset {offset}{by}", count.map_or("all".into(), |count| count.to_string()))
            }
            Node::LimitWithTies { offset, count, keys } => {
                format!("Limit {count} offset {offset} with ties in {}", self.slots(keys))
            }
            Node::Fill(fill) => format!("Fill {}", list(&fill.keys, |key| self.column(key.column.id))),
            Node::Window(window) => {
                let calls = list(&window.calls, |(call, _)| self.call(call));
                format!(
                    "Window ({calls}) partitioned by ({}) ordered by ({})",
                    self.slots(&window.partition_by),
                    self.order(&window.order_by)
                )
            }
            Node::Unnest { arrays, .. } => format!("Array join {}", list(arrays, |(array, _)| self.column(array.id))),
            Node::Union(_) => "Union".into(),
            Node::Gather(shards) => {
                let shards = shards.as_ref()?;
                format!(
                    "Gather from shards {} of cluster {}",
                    list(&shards.indexes, |index| (index + 1).to_string()),
                    shards.cluster.name
                )
            }
            Node::Received(_) => "Received".into(),
        })
    }

    fn column(&self, id: Id) -> String {
        self.0.get(&id).cloned().unwrap_or_else(|| format!("#{}", id.0))
    }

    fn slots(&self, slots: &[Slot]) -> String {
        list(slots, |slot| self.column(slot.id))
    }

    fn order(&self, keys: &[SortKey]) -> String {
        list(keys, |key| self.column(key.column.id) + if key.descending { " DESC" } else { "" })
    }

    fn call(&mut self, call: &AggregateCall) -> String {
        let shown = format!("{}({})", call.function, self.slots(&call.arguments));
        self.0.insert(call.output.id, shown.clone());
        shown
    }

    fn expr(&self, expr: &Expr) -> String {
        match &*expr.kind {
            Kind::Column(id) => self.column(*id),
            Kind::Constant(value) => {
                let mut out = Vec::new();
                text::write_quoted_value(&expr.ty, value, TimeZone::UTC, &mut out);
                String::from_utf8_lossy(&out).chars().take(SHOWN_CHARACTERS).collect()
            }
            Kind::Call { function, arguments, .. } => {
                format!("{function}({})", list(arguments, |argument| self.expr(argument)))
            }
            Kind::Map { parameters, arrays, body } => {
                format!(
                    "arrayMap(({}) -> {}, {})",
                    self.slots(parameters),
                    self.expr(body),
                    list(arrays, |array| self.expr(array))
                )
            }
            Kind::In { value, set } => format!("{} IN set {}", self.expr(value), set.id.0),
        }
    }
}
