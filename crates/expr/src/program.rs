//! A deep expression as a sequence of shallow steps. To DataFusion it is one function of its columns.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{Column, DFSchema, Result, internal_datafusion_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, lit,
};
use datafusion::physical_expr::PhysicalExpr;

use crate::lower::{LeafResolver, MAX_LOWERED_DEPTH, build_call, compile_expr, lower_call};
use crate::{LocalId, Operation, Scalar, ScalarKind};

#[derive(Debug)]
pub struct Program {
    /// It determines the other fields, so it alone is compared and hashed.
    source: Scalar,
    signature: Signature,
    /// The register of each argument.
    argument_registers: Vec<usize>,
    /// The last one computes the result.
    steps: Vec<Step>,
    /// For each register, the index of the last step that reads it.
    last_reads: Vec<usize>,
}

#[derive(Debug)]
struct Step {
    input_registers: Vec<usize>,
    input_schema: SchemaRef,
    expr: Arc<dyn PhysicalExpr>,
    output_register: usize,
}

#[derive(Default)]
struct ProgramBuilder {
    register_types: Vec<DataType>,
    arguments: Vec<(Scalar, usize)>,
    argument_registers: HashMap<Scalar, usize>,
    locals: HashMap<LocalId, usize>,
    steps: Vec<Step>,
}

fn read_register(register: usize) -> Expr {
    Expr::Column(Column::from_name(register.to_string()))
}

impl ProgramBuilder {
    fn add_register(&mut self, scalar: &Scalar) -> usize {
        self.register_types.push(scalar.arrow_type().clone());
        self.register_types.len() - 1
    }

    fn read_leaf(&mut self, leaf: &Scalar) -> Expr {
        let local = if let ScalarKind::Local(id) = leaf.kind() { self.locals.get(id) } else { None };
        read_register(local.or(self.argument_registers.get(leaf)).copied().unwrap_or_else(|| {
            let register = self.add_register(leaf);
            self.arguments.push((leaf.clone(), register));
            self.argument_registers.insert(leaf.clone(), register);
            register
        }))
    }

    /// Adds a step that computes `scalar` by `expr`, and returns its register.
    fn add_step(&mut self, scalar: &Scalar, expr: &Expr) -> Result<usize> {
        let registers = expr.column_refs().into_iter().filter_map(|column| column.name.parse().ok());
        let mut input_registers: Vec<usize> = registers.collect();
        input_registers.sort_unstable();
        let to_field =
            |&register: &usize| Field::new(register.to_string(), self.register_types[register].clone(), true);
        let input_schema = Arc::new(Schema::new(input_registers.iter().map(to_field).collect::<Vec<_>>()));
        let expr = compile_expr(expr, &DFSchema::try_from(input_schema.clone())?)?;
        let output_register = self.add_register(scalar);
        self.steps.push(Step { input_registers, input_schema, expr, output_register });
        Ok(output_register)
    }

    /// Returns an expression over registers, and its depth.
    fn emit(&mut self, scalar: &Scalar) -> Result<(Expr, u32)> {
        let (operation, operands) = match scalar.kind() {
            ScalarKind::Literal(value) => return Ok((lit(value.clone()), 1)),
            ScalarKind::Call(operation, operands) => (operation, operands),
            _ => return Ok((self.read_leaf(scalar), 1)),
        };
        let (expr, depth) = match operation {
            Operation::Let(id) => {
                let (value, _) = self.emit(&operands[0])?;
                let register = self.add_step(&operands[0], &value)?;
                let shadowed = self.locals.insert(*id, register);
                let body = self.emit(&operands[1])?;
                self.locals.remove(id);
                self.locals.extend(shadowed.map(|register| (*id, register)));
                body
            }
            // Their operands are evaluated conditionally, so none can be an earlier step.
            Operation::Case | Operation::And | Operation::Or | Operation::HigherOrderFunction(_) => {
                let expr = lower_call(scalar, operation, operands, &mut |leaf| Ok(self.read_leaf(leaf)))?;
                (expr, scalar.depth())
            }
            _ => {
                let emitted = operands.iter().map(|operand| self.emit(operand)).collect::<Result<Vec<_>>>()?;
                let depth = emitted.iter().map(|(_, depth)| *depth).max().unwrap_or(0) + 1;
                (build_call(scalar, operation, emitted.into_iter().map(|(expr, _)| expr).collect())?, depth)
            }
        };
        if depth < MAX_LOWERED_DEPTH {
            return Ok((expr, depth));
        }
        Ok((read_register(self.add_step(scalar, &expr)?), 1))
    }
}

impl Program {
    /// Returns a call of the program on the leaves of `scalar`.
    pub fn compile(scalar: &Scalar, resolve_leaf: &mut LeafResolver) -> Result<Expr> {
        let mut builder = ProgramBuilder::default();
        let (result, _) = builder.emit(scalar)?;
        builder.add_step(scalar, &result)?;
        let ProgramBuilder { register_types, arguments, steps, .. } = builder;
        let mut last_reads = vec![0; register_types.len()];
        for (index, step) in steps.iter().enumerate() {
            step.input_registers.iter().for_each(|&register| last_reads[register] = index);
        }
        let volatility = if scalar.is_volatile() { Volatility::Volatile } else { Volatility::Immutable };
        let program = Self {
            source: scalar.clone(),
            signature: match arguments.len() {
                0 => Signature::nullary(volatility),
                count => Signature::any(count, volatility),
            },
            argument_registers: arguments.iter().map(|(_, register)| *register).collect(),
            steps,
            last_reads,
        };
        let arguments = arguments.iter().map(|(leaf, _)| resolve_leaf(leaf)).collect::<Result<_>>()?;
        Ok(ScalarUDF::from(program).call(arguments))
    }
}

impl PartialEq for Program {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl Eq for Program {}

impl Hash for Program {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.source.hash(state);
    }
}

impl ScalarUDFImpl for Program {
    fn name(&self) -> &str {
        "compiled_expression"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.source.arrow_type().clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let mut registers: Vec<Option<ArrayRef>> = vec![None; self.last_reads.len()];
        for (argument, &register) in call.args.into_iter().zip(&self.argument_registers) {
            registers[register] = Some(argument.into_array(call.number_rows)?);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(call.number_rows));
        for (index, step) in self.steps.iter().enumerate() {
            crate::check_cancellation()?;
            let inputs = step.input_registers.iter().filter_map(|&register| match self.last_reads[register] == index {
                true => registers[register].take(),
                false => registers[register].clone(),
            });
            let batch = RecordBatch::try_new_with_options(step.input_schema.clone(), inputs.collect(), &options)?;
            registers[step.output_register] = Some(step.expr.evaluate(&batch)?.into_array(call.number_rows)?);
        }
        let result = registers.pop().flatten().ok_or_else(|| internal_datafusion_err!("a program has no steps"))?;
        Ok(ColumnarValue::Array(result))
    }
}
