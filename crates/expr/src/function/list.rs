//! Functions on lists, structs and maps. Most are DataFusion's, called with elements of one type.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow::array::{Array, AsArray, StructArray};
use arrow::datatypes::{DataType, Field, Fields};
use datafusion::logical_expr::Operator;

use super::{Call, Definition, JsonOutput, get_json_member};
use crate::cast::text::write_value;
use crate::kernel::{Kernel, KernelResult, append_text};
use crate::{Context, Result, Scalar, SqlType, TypeClass, invalid};

/// What an argument is, relative to the function's element type.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    List,
    Element,
}

use Role::{Element, List};

pub(super) const FUNCTIONS: &[Definition] = &[
    ("make_array", bind_make_array),
    ("array_append", |call| delegate_unified(call, &[List, Element], false)),
    ("array_prepend", |call| delegate_unified(call, &[Element, List], false)),
    ("array_concat", |call| delegate_unified(call, &vec![List; call.arguments.len()], false)),
    ("array_has array_position array_positions", |call| delegate_unified(call, &[List, Element], true)),
    ("array_remove array_remove_n array_remove_all", bind_remove_or_replace),
    ("array_replace array_replace_n array_replace_all", bind_remove_or_replace),
    ("array_has_all array_has_any", |call| test_lists(call, unify_elements(call, &[List, List], true)?)),
    ("array_union array_intersect array_except", |call| delegate_unified(call, &[List, List], true)),
    ("array_sort", bind_array_sort),
    ("array_distinct array_min array_max", |call| delegate_unified(call, &[List], true)),
    ("array_length", bind_array_length),
    ("array_upper array_lower", bind_array_bound),
    ("array_to_string", bind_array_to_string),
    ("subscript", bind_subscript),
    ("struct named_struct", bind_struct),
    ("make_map", bind_make_map),
];

fn bind_make_array(call: &Call) -> Result<Scalar> {
    // Without a typed element the list stays untyped, and converts to any other list.
    let is_untyped = call.arguments.iter().all(|element| element.is_null_literal() && element.sql_type().is_unknown());
    let elements =
        if is_untyped { call.arguments.clone() } else { call.context.unify(call.arguments.clone(), "an array")? };
    let class = elements.first().filter(|_| !is_untyped).map_or(TypeClass::Plain, |element| element.sql_type().class);
    Ok(Call::new(call.context, call.name, elements).delegate()?.with_class(class))
}

/// Converts the first arguments to one element type, and to keys if the function compares them.
fn unify_elements(call: &Call, roles: &[Role], is_comparing: bool) -> Result<Vec<Scalar>> {
    let get_element = |(argument, role): (&Scalar, &Role)| match (role, argument.sql_type().get_element_type()) {
        (Element, _) => Ok(argument.clone()),
        (List, Some(element_type)) => Ok(Scalar::null(&element_type)),
        (List, None) if argument.sql_type().is_unknown() => Ok(Scalar::unknown(None)),
        (List, None) => Err(call.report_mismatch()),
    };
    let elements = call.arguments.iter().zip(roles).map(get_element).collect::<Result<Vec<_>>>()?;
    let element_type = call.context.find_common_type(&elements, call.name).map_err(|_| call.report_mismatch())?;
    let mut arguments = call.arguments.clone();
    for (argument, role) in arguments.iter_mut().zip(roles) {
        let converted = call
            .context
            .convert(argument.clone(), &if *role == List { element_type.to_list() } else { element_type.clone() })?;
        *argument = if is_comparing { converted.to_key() } else { converted };
    }
    Ok(arguments)
}

fn delegate_unified(call: &Call, roles: &[Role], is_comparing: bool) -> Result<Scalar> {
    let result = call.with_arguments(unify_elements(call, roles, is_comparing)?).delegate()?;
    Ok(if call.name.starts_with("array_position") { result.with_class(TypeClass::Plain) } else { result })
}

/// PostgreSQL's `array_remove` and `array_replace` change every match, and take NULL as a value to find.
fn bind_remove_or_replace(call: &Call) -> Result<Scalar> {
    let roles: &[_] = if call.name.starts_with("array_remove") { &[List, Element] } else { &[List, Element, Element] };
    let call = call.with_arguments(unify_elements(call, roles, true)?);
    match (call.name, &call.arguments[..]) {
        ("array_remove", [list, element]) => list.try_bind_once(|list| {
            element.try_bind_once(|element| {
                let without_nulls = call.with_arguments([list.clone()]).delegate_as("array_compact")?;
                Ok(Scalar::case(
                    [(element.is_null(), without_nulls)],
                    call.with_arguments([list, element]).delegate_as("array_remove_all")?,
                ))
            })
        }),
        ("array_replace", _) => call.delegate_as("array_replace_all"),
        _ => call.delegate(),
    }
}

/// DataFusion's options are strings such as `'DESC'`, and PostgreSQL's are booleans: descending, then NULLs first.
fn bind_array_sort(call: &Call) -> Result<Scalar> {
    let arguments = unify_elements(call, &[List], true)?;
    let options: Option<Vec<_>> = arguments.iter().skip(1).map(|option| option.as_boolean().flatten()).collect();
    let (list, is_descending, nulls_first) = match (arguments.first(), options.as_deref()) {
        (Some(list), Some([])) => (list, false, false),
        (Some(list), Some(&[is_descending])) => (list, is_descending, is_descending),
        (Some(list), Some(&[is_descending, nulls_first])) => (list, is_descending, nulls_first),
        _ => return call.with_arguments(arguments).delegate(),
    };
    let [order, nulls] =
        [if is_descending { "DESC" } else { "ASC" }, if nulls_first { "NULLS FIRST" } else { "NULLS LAST" }];
    call.with_arguments([list.clone(), Scalar::text(order), Scalar::text(nulls)]).delegate()
}

/// The operator `||`, with at least one list.
pub(crate) fn concatenate_lists(context: &Context, left: Scalar, right: Scalar) -> Result<Scalar> {
    let count_dimensions =
        |operand: &Scalar| std::iter::successors(Some(operand.sql_type().clone()), SqlType::get_element_type).count();
    let is_list_literal = |operand: &Scalar| {
        operand.sql_type().is_unknown() && operand.as_text().is_none_or(|text| text.starts_with('{'))
    };
    let name = match count_dimensions(&left).cmp(&count_dimensions(&right)) {
        _ if is_list_literal(&left) || is_list_literal(&right) => "array_concat",
        Ordering::Equal => "array_concat",
        Ordering::Greater => "array_append",
        Ordering::Less => "array_prepend",
    };
    context.call_function(name, vec![left, right])
}

/// The operators `@>` and `&&`, for which a NULL element equals nothing. `name` is DataFusion's function.
pub(crate) fn test_containment(context: &Context, name: &str, left: Scalar, right: Scalar) -> Result<Scalar> {
    let call = Call::new(context, name, vec![left, right]);
    let mut lists = unify_elements(&call, &[List, List], true)?;
    // For `@>` a NULL is harmless only on the left. For `&&` one side suffices, and a literal is free.
    let position = usize::from(name == "array_has_any");
    lists[position] = call.with_arguments([lists[position].clone()]).delegate_as("array_compact")?;
    test_lists(&call, lists)
}

/// DataFusion overlooks a NULL list if no row of the batch has an element in the second list.
fn test_lists(call: &Call, lists: Vec<Scalar>) -> Result<Scalar> {
    let [left, right] = call.with_arguments(lists).get_arguments()?;
    if right.as_literal_elements()?.is_some_and(|elements| !elements.is_empty()) {
        return call.with_arguments([left, right]).delegate();
    }
    left.try_bind_once(|left| {
        right.try_bind_once(|right| {
            let if_null = (left.is_null().or(right.is_null()), Scalar::null(&SqlType::BOOLEAN));
            Ok(Scalar::case([if_null], call.with_arguments([left, right]).delegate()?))
        })
    })
}

/// As in PostgreSQL, an empty list has no dimension. The form with one argument gives 0 for it.
fn bind_array_length(call: &Call) -> Result<Scalar> {
    let length = call.delegate()?.with_class(TypeClass::Plain);
    if call.arguments.len() == 1 {
        Ok(length)
    } else {
        call.context.call_function("nullif", vec![length, Scalar::literal(0i64)])
    }
}

fn bind_array_bound(call: &Call) -> Result<Scalar> {
    let length = call.context.call_function("array_length", call.get_arguments::<2>()?.into())?;
    Ok(match call.name {
        "array_upper" => length,
        _ => Scalar::case([(length.is_not_null(), Scalar::literal(1i64))], Scalar::null(&SqlType::BIGINT)),
    })
}

fn bind_array_to_string(call: &Call) -> Result<Scalar> {
    let list_type =
        call.arguments.first().map(Scalar::sql_type).filter(|sql_type| sql_type.get_element_type().is_some());
    let list_type = list_type.cloned().unwrap_or_else(|| SqlType::TEXT.to_list());
    let kernel = Kernel::with_parameter("array_to_string", list_type.class, |&class, arguments| {
        arguments.write_rows(|row, output| {
            let mut is_first = true;
            let (lists, index) = row.locate(0);
            visit_leaves(lists, index, &mut |elements, index| {
                let is_null = elements.is_null(index) || elements.data_type().is_null();
                let null_text = row.get_optional_text(2).filter(|_| is_null);
                if is_null && null_text.is_none() {
                    return Ok(());
                }
                append_text(output, if std::mem::take(&mut is_first) { "" } else { row.get_text(1) })?;
                match null_text {
                    Some(text) => append_text(output, text),
                    None => write_value(output, elements, index, class),
                }
            })
        })
    });
    let operands =
        call.coerce_arguments(&[list_type, SqlType::TEXT, SqlType::TEXT], &[Scalar::null(&SqlType::TEXT)])?;
    Ok(kernel.set_strict_count(2).call(operands, SqlType::TEXT))
}

/// Calls `visit` on each element that is not itself a list.
fn visit_leaves(
    array: &dyn Array,
    index: usize,
    visit: &mut dyn FnMut(&dyn Array, usize) -> KernelResult<()>,
) -> KernelResult<()> {
    let Some(lists) = array.as_list_opt::<i32>().filter(|lists| lists.is_valid(index)) else {
        return visit(array, index);
    };
    (lists.offsets()[index]..lists.offsets()[index + 1])
        .try_for_each(|element| visit_leaves(lists.values(), element as usize, visit))
}

/// DataFusion counts a negative index from the end, where PostgreSQL finds no element.
fn clamp_index(call: &Call, index: &Scalar) -> Result<Scalar> {
    call.coerce_argument(index, &SqlType::BIGINT)?.try_bind_once(|index| {
        let is_negative = call.context.compare(Operator::Lt, index.clone(), Scalar::literal(0i64))?;
        Ok(Scalar::case([(is_negative, Scalar::literal(0i64))], index))
    })
}

fn bind_subscript(call: &Call) -> Result<Scalar> {
    if let [list, start, end] = &call.arguments[..] {
        return call
            .with_arguments([list.clone(), clamp_index(call, start)?, clamp_index(call, end)?])
            .delegate_as("array_slice");
    }
    let [container, index] = call.get_arguments()?;
    match container.arrow_type() {
        DataType::List(_) => call.with_arguments([container, clamp_index(call, &index)?]).delegate_as("array_element"),
        DataType::Struct(fields) => {
            let name = call.get_constant_text(&index, "field name")?;
            let names: Vec<_> = fields.iter().map(|field| field.name().as_str()).collect();
            let position = names
                .iter()
                .position(|field| *field == name)
                .or_else(|| names.iter().position(|field| field.eq_ignore_ascii_case(name)));
            let Some(position) = position else {
                return invalid!("the struct has no field {name}; its fields are {}", names.join(", "));
            };
            let kernel = Kernel::with_parameter("get_field", position, |&position, arguments| {
                let structs = arguments.get_array(0).as_struct();
                let is_null = arrow::compute::is_null(structs)?;
                Ok(arrow::compute::nullif(structs.column(position), &is_null)?)
            });
            Ok(kernel.call([container.clone()], SqlType::new(fields[position].data_type().clone())))
        }
        DataType::Map(..) => {
            let values = call.delegate_as("map_extract")?;
            call.with_arguments([values, Scalar::literal(1i64)]).delegate_as("array_element")
        }
        DataType::Utf8View => get_json_member(call.context, container, index, JsonOutput::Json),
        _ => invalid!("a value of type {} has no elements or fields", container.sql_type()),
    }
}

fn bind_struct(call: &Call) -> Result<Scalar> {
    let members: Vec<_> = match call.name {
        "struct" => call.arguments.iter().enumerate().map(|(index, value)| (format!("c{index}"), value)).collect(),
        _ => {
            let (pairs, []) = call.arguments.as_chunks() else { return Err(call.report_mismatch()) };
            pairs
                .iter()
                .map(|[name, value]| Ok((call.get_constant_text(name, "field name")?.to_owned(), value)))
                .collect::<Result<_>>()?
        }
    };
    if members.is_empty() {
        return Err(call.report_mismatch());
    }
    // A NULL stays untyped, so that the struct has a common type with others.
    let to_value = |value: &Scalar| match value.sql_type().is_unknown() && value.is_null_literal() {
        true => Scalar::null(&SqlType::new(DataType::Null)),
        false => value.to_column_value(),
    };
    let (fields, values): (Vec<_>, Vec<_>) = members
        .into_iter()
        .map(|(name, value)| (name, to_value(value)))
        .map(|(name, value)| (Field::new(name, value.arrow_type().clone(), true), value))
        .unzip();
    let kernel = Kernel::with_parameter("named_struct", Fields::from(fields.clone()), |fields, arguments| {
        let columns =
            (0..arguments.count()).map(|position| arguments.expand_array(position)).collect::<KernelResult<_>>()?;
        Ok(Arc::new(StructArray::try_new(fields.clone(), columns, None)?))
    });
    Ok(kernel.call(values, SqlType::new(DataType::Struct(fields.into()))))
}

/// The arguments are keys and values in turn.
fn bind_make_map(call: &Call) -> Result<Scalar> {
    let (pairs, []) = call.arguments.as_chunks::<2>() else { return Err(call.report_mismatch()) };
    let collect_list = |position: usize| {
        call.context.call_function("make_array", pairs.iter().map(|pair| pair[position].clone()).collect())
    };
    call.with_arguments([collect_list(0)?, collect_list(1)?]).delegate_as("map")
}
