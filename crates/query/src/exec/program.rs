//! Evaluates expressions over batches. What they have in common is computed once.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray};
use arrow::buffer::BooleanBuffer;
use pando_functions::columns::{self, aligned_members, all_bits};
use pando_functions::{Datum, Function};
use pando_storage::bits;
use pando_types::{DataType, Result, TimeZone, default_array, list_array};

use super::coded::as_coded;
use super::keys::KeyTable;
use super::{Sets, position};
use crate::batch::{Batch, flattened};
use crate::plan::{Expr, Kind, Slot};

pub(crate) struct Program {
    /// Each after those that it reads, with the steps that nothing later reads.
    steps: Vec<(Step, Vec<usize>)>,
    outputs: Vec<usize>,
}

enum Step {
    Input(usize),
    Constant(Datum),
    Call(Function, Vec<usize>),
    In(usize, Arc<KeyTable>),
    /// The body's inputs are the arrays' members, and then the captured columns.
    Map {
        arrays: Vec<usize>,
        captured: Vec<usize>,
        body: Box<Program>,
    },
    /// A branch that can fail, computed only for the rows that reach it.
    Guarded {
        guards: Vec<(usize, Needs)>,
        captured: Vec<usize>,
        body: Box<Program>,
        ty: DataType,
    },
}

#[derive(Clone, Copy)]
enum Needs {
    True,
    NotTrue,
    NotFalse,
}

struct Compiler<'a> {
    inputs: &'a [Slot],
    sets: &'a Sets,
    zone: TimeZone,
    steps: Vec<Step>,
    known: HashMap<Expr, usize>,
}

impl Compiler<'_> {
    fn push(&mut self, step: Step) -> usize {
        self.steps.push(step);
        self.steps.len() - 1
    }

    fn add(&mut self, expr: &Expr) -> Result<usize> {
        // Constants that compare equal can differ, as 0.0 and -0.0 do.
        if let Some(&step) = self.known.get(expr).filter(|_| expr.as_constant().is_none()) {
            return Ok(step);
        }
        let step = match &*expr.kind {
            Kind::Column(id) => Step::Input(position(self.inputs, *id)),
            Kind::Constant(value) => Step::Constant(Datum::constant(&expr.ty, value)?),
            Kind::In { value, set } => Step::In(self.add(value)?, self.sets.get(set)?),
            Kind::Call { function, arguments, .. } => {
                let resolved =
                    Function::resolve(function, &arguments.iter().map(Expr::argument).collect::<Vec<_>>(), self.zone)?;
                Step::Call(resolved, self.arguments(function, arguments)?)
            }
            Kind::Map { parameters, arrays, body } => {
                let arrays = arrays.iter().map(|array| self.add(array)).collect::<Result<_>>()?;
                let (captured, body) = self.nested(body, parameters)?;
                Step::Map { arrays, captured, body }
            }
        };
        let step = self.push(step);
        self.known.insert(expr.clone(), step);
        Ok(step)
    }

    fn arguments(&mut self, function: &str, arguments: &[Expr]) -> Result<Vec<usize>> {
        let mut steps: Vec<usize> = Vec::new();
        for (index, argument) in arguments.iter().enumerate() {
            let guards: Vec<_> = match function {
                _ if !argument.can_fail() || self.known.contains_key(argument) => Vec::new(),
                "and" => steps.iter().map(|&earlier| (earlier, Needs::NotFalse)).collect(),
                "or" => steps.iter().map(|&earlier| (earlier, Needs::NotTrue)).collect(),
                "if" | "multiIf" => (0..index)
                    .step_by(2)
                    .map(|at| (steps[at], if at + 1 == index { Needs::True } else { Needs::NotTrue }))
                    .collect(),
                _ => Vec::new(),
            };
            steps.push(if guards.is_empty() {
                self.add(argument)?
            } else {
                let (captured, body) = self.nested(argument, &[])?;
                self.push(Step::Guarded { guards, captured, body, ty: argument.ty.clone() })
            });
        }
        Ok(steps)
    }

    fn nested(&mut self, body: &Expr, parameters: &[Slot]) -> Result<(Vec<usize>, Box<Program>)> {
        let read = body.columns();
        let captured: Vec<Slot> = self.inputs.iter().filter(|slot| read.contains(&slot.id)).cloned().collect();
        let program =
            Program::compile(std::slice::from_ref(body), &[parameters, &captured].concat(), self.sets, self.zone)?;
        Ok((captured.iter().map(|slot| self.add(&slot.expr())).collect::<Result<_>>()?, Box::new(program)))
    }
}

impl Step {
    fn reads(&self) -> Vec<usize> {
        match self {
            Self::Input(_) | Self::Constant(_) => Vec::new(),
            Self::Call(_, arguments) => arguments.clone(),
            Self::In(value, _) => vec![*value],
            Self::Map { arrays, captured, .. } => [&arrays[..], captured].concat(),
            Self::Guarded { guards, captured, .. } => {
                guards.iter().map(|(step, _)| *step).chain(captured.iter().copied()).collect()
            }
        }
    }
}

/// The results of the steps so far. One may be coded, which [`Self::flat`] undoes once for all its readers.
struct Values {
    coded: Vec<Option<Datum>>,
    flat: Vec<Option<Datum>>,
    rows: usize,
}

impl Values {
    fn as_given(&self, step: usize) -> Datum {
        self.coded[step].clone().expect("a step's value is kept until its last use")
    }

    fn flat(&mut self, step: usize) -> Result<Datum> {
        if let Some(flat) = &self.flat[step] {
            return Ok(flat.clone());
        }
        let Datum { array, constant } = self.as_given(step);
        Ok(self.flat[step].insert(Datum { array: flattened(&array)?, constant }).clone())
    }

    fn truth(&mut self, step: usize) -> Result<BooleanBuffer> {
        match as_coded(&self.as_given(step).array).filter(|coded| coded.values().len() < self.rows) {
            Some(coded) => {
                let entries = Datum::from(coded.values().clone()).truth(coded.values().len());
                Ok(bits::look_up(coded.keys().values(), &entries))
            }
            None => Ok(self.flat(step)?.truth(self.rows)),
        }
    }

    fn batch(&mut self, steps: &[usize]) -> Result<Batch> {
        let rows = self.rows;
        Ok(Batch { columns: steps.iter().map(|&step| self.flat(step)?.into_array(rows)).collect::<Result<_>>()?, rows })
    }

    /// Computes a function of one coded column once for each entry of its dictionary.
    fn call_on_entries(&self, function: &Function, arguments: &[usize]) -> Option<Datum> {
        let mut arguments: Vec<Datum> = arguments.iter().map(|&step| self.as_given(step)).collect();
        let mut columns = arguments.iter_mut().filter(|argument| !argument.constant);
        let (Some(only), None) = (columns.next(), columns.next()) else { return None };
        let coded =
            as_coded(&only.array).filter(|coded| coded.values().len() < self.rows && !function.is_volatile())?.clone();
        only.array = coded.values().clone();
        // The error may be that of an entry which no row has.
        let entries = function.call(&arguments, coded.values().len()).ok()?.into_array(coded.values().len()).ok()?;
        Some(Datum::from(Arc::new(coded.with_values(entries)) as ArrayRef))
    }

    fn compute(&mut self, step: &Step, input: &Batch) -> Result<Datum> {
        let rows = self.rows;
        Ok(match step {
            Step::Input(position) => input.columns[*position].clone().into(),
            Step::Constant(constant) => constant.clone(),
            Step::Call(function, arguments) => match self.call_on_entries(function, arguments) {
                Some(coded) => coded,
                None => {
                    function.call(&arguments.iter().map(|&step| self.flat(step)).collect::<Result<Vec<_>>>()?, rows)?
                }
            },
            Step::In(value, members) => {
                let value = self.as_given(*value).into_array(rows)?;
                let (nulls, found) = (value.logical_nulls(), members.contains(&Batch { columns: vec![value], rows })?);
                (Arc::new(BooleanArray::new(found, nulls)) as ArrayRef).into()
            }
            Step::Map { arrays, captured, body } => {
                let (offsets, members) = aligned_members(&self.batch(arrays)?.columns)?;
                let outer = if captured.is_empty() {
                    Vec::new()
                } else {
                    self.batch(captured)?.take(columns::owners(&offsets))?.columns
                };
                let inner = Batch { rows: members[0].len(), columns: members }.beside(outer);
                list_array(offsets, body.run(&inner)?.columns.remove(0))?.into()
            }
            Step::Guarded { guards, captured, body, ty } => {
                let mut reached = all_bits(true, rows);
                for &(step, needs) in guards {
                    let condition = self.flat(step)?;
                    let truth = condition.truth(rows);
                    reached &= &match (needs, condition.into_array(rows)?.nulls()) {
                        (Needs::NotTrue, _) => !&truth,
                        (Needs::NotFalse, Some(nulls)) => &truth | &!nulls.inner(),
                        _ => truth,
                    };
                }
                let inner = self.batch(captured)?.filter(&reached)?;
                match inner.rows {
                    0 => default_array(ty, rows)?.into(),
                    all if all == rows => body.run(&inner)?.columns.remove(0).into(),
                    _ => columns::spread(&body.run(&inner)?.columns[0], &reached)?.into(),
                }
            }
        })
    }
}

impl Program {
    /// It will be given batches whose columns are `inputs`, any of which may be coded.
    pub fn compile(exprs: &[Expr], inputs: &[Slot], sets: &Sets, zone: TimeZone) -> Result<Self> {
        let mut compiler = Compiler { inputs, sets, zone, steps: Vec::new(), known: HashMap::new() };
        let outputs: Vec<usize> = exprs.iter().map(|expr| compiler.add(expr)).collect::<Result<_>>()?;
        let mut needed_later = vec![false; compiler.steps.len()];
        outputs.iter().for_each(|&output| needed_later[output] = true);
        let with_last_uses = |step: Step| {
            let last_uses =
                step.reads().into_iter().filter(|&read| !std::mem::replace(&mut needed_later[read], true)).collect();
            (step, last_uses)
        };
        let mut steps: Vec<_> = compiler.steps.into_iter().rev().map(with_last_uses).collect();
        steps.reverse();
        Ok(Self { steps, outputs })
    }

    fn evaluate(&self, input: &Batch) -> Result<Values> {
        let mut values =
            Values { coded: vec![None; self.steps.len()], flat: vec![None; self.steps.len()], rows: input.rows };
        for (index, (step, last_uses)) in self.steps.iter().enumerate() {
            values.coded[index] = Some(values.compute(step, input)?);
            last_uses.iter().for_each(|&used| (values.coded[used], values.flat[used]) = (None, None));
        }
        Ok(values)
    }

    pub fn run(&self, input: &Batch) -> Result<Batch> {
        self.evaluate(input)?.batch(&self.outputs)
    }

    /// Leaves coded the outputs that may be.
    pub(super) fn run_coded(&self, input: &Batch, may_be_coded: &[bool]) -> Result<Batch> {
        let mut values = self.evaluate(input)?;
        let output = |(&step, &coded): (&usize, &bool)| {
            if coded { values.as_given(step) } else { values.flat(step)? }.into_array(input.rows)
        };
        Ok(Batch {
            columns: self.outputs.iter().zip(may_be_coded).map(output).collect::<Result<_>>()?,
            rows: input.rows,
        })
    }

    /// The rows for which every output is true.
    pub fn passing(&self, input: &Batch) -> Result<BooleanBuffer> {
        let mut values = self.evaluate(input)?;
        let truths = self.outputs.iter().map(|&step| values.truth(step)).collect::<Result<Vec<_>>>()?;
        Ok(truths.into_iter().reduce(|all, next| &all & &next).unwrap_or_else(|| all_bits(true, input.rows)))
    }
}

/// Conditions that must all hold. One that can fail sees only the rows that passed the others before it.
pub(super) struct Filter(Vec<Program>);

impl Filter {
    pub fn compile(conditions: &[Expr], inputs: &[Slot], sets: &Sets, zone: TimeZone) -> Result<Self> {
        let rounds = conditions.chunk_by(|_, next| !next.can_fail());
        Ok(Self(rounds.map(|round| Program::compile(round, inputs, sets, zone)).collect::<Result<_>>()?))
    }

    pub fn passing(&self, input: &Batch) -> Result<BooleanBuffer> {
        let Some((first, rest)) = self.0.split_first() else { return Ok(all_bits(true, input.rows)) };
        let narrow = |passed: BooleanBuffer, round: &Program| {
            Ok(bits::scatter(&round.passing(&input.filter(&passed)?)?, &passed))
        };
        rest.iter().try_fold(first.passing(input)?, narrow)
    }
}
