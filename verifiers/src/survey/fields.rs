//! Choosing the field that holds the answer, and those that a harness may see.

use std::collections::HashMap;

use coevo_core::{Error, Result, text};
use serde_json::Value;

use super::sample::{Column, Sample};
use super::{Source, listed};
use crate::AnswerFields;
use crate::value::{self, quote, same_name};

/// The name of the answer that is taken from the end of a conversation.
const LAST_REPLY: &str = "reply";

pub struct Chosen {
    pub inputs: Vec<String>,
    pub answer: AnswerFields,
    /// The input that ends with the answer.
    pub conversation: Option<String>,
    pub chat_input: Option<String>,
    pub options: Option<Options>,
    pub hidden: Vec<String>,
}

/// The options of a multiple choice.
pub struct Options {
    /// The name of the input that lists them, or those of the inputs that have one each.
    pub field: String,
    /// Whether each answer is the text of one of them.
    pub hold_answer: bool,
}

pub fn choose(sample: &Sample, source: &Source<'_>) -> Result<Chosen> {
    let known = source.known;
    let named_answer = named(&known.answer, sample, source)?;
    let named_inputs = named(&known.inputs, sample, source)?;
    if known.columns.is_none() && named_answer.is_empty() && named_inputs.is_empty() {
        check_has_header(sample, source)?;
    }

    let mut columns: Vec<_> = sample.columns.iter().filter(|it| !it.is_id()).collect();
    let free = without(&columns, &named_inputs);
    let has_answer_field = !named_answer.is_empty() || free.iter().any(|it| it.words.is_answer());
    let conversation = columns
        .iter()
        .find(|it| !has_answer_field && ends_with_reply(it));
    let conversation = conversation.copied();
    let answer = match conversation {
        Some(_) => Vec::new(),
        None if named_answer.is_empty() => guess_answer(&free, !named_inputs.is_empty(), source)?,
        None => named_answer,
    };
    columns = without(&columns, &answer);
    let inputs = match conversation {
        _ if !named_inputs.is_empty() => named_inputs,
        Some(conversation) => vec![conversation],
        None => guess_inputs(&columns, &answer, source)?,
    };

    let names = |columns: &[&Column]| columns.iter().map(|it| it.name.clone()).collect();
    Ok(Chosen {
        answer: match answer[..] {
            [] => AnswerFields::One(LAST_REPLY.into()),
            [only] => AnswerFields::One(path_to_answer(only, &known.answer)),
            _ => AnswerFields::Several(names(&answer)),
        },
        conversation: conversation.map(|it| it.name.clone()),
        chat_input: inputs
            .iter()
            .find(|it| it.has_conversations())
            .map(|it| it.name.clone()),
        options: answer.first().and_then(|answer| options(&inputs, answer)),
        hidden: names(&without(&columns, &inputs)),
        inputs: names(&inputs),
    })
}

fn without<'a>(columns: &[&'a Column], others: &[&Column]) -> Vec<&'a Column> {
    let is_other = |column: &&Column| others.iter().any(|other| other.name == column.name);
    columns.iter().copied().filter(|it| !is_other(it)).collect()
}

fn those<'a>(columns: &[&'a Column], test: impl Fn(&Column) -> bool) -> Vec<&'a Column> {
    columns.iter().copied().filter(|it| test(it)).collect()
}

/// The columns with these `names`. A name may go on into its field, as `answers.text` does.
fn named<'a>(names: &[String], sample: &'a Sample, source: &Source<'_>) -> Result<Vec<&'a Column>> {
    let find = |name: &str| sample.columns.iter().find(|it| same_name(&it.name, name));
    // A comma parts names, unless it is a part of one.
    let whole = names.join(",");
    if let Some(column) = find(&whole).filter(|_| !names.is_empty()) {
        return Ok(vec![column]);
    }
    let mut columns = Vec::new();
    for name in names {
        let Some(column) = find(name).or_else(|| find(name.split('.').next()?)) else {
            check_has_header(sample, source)?;
            let cause = format!("`{}` has no field {}", source.path.display(), quote(name));
            let known = sample.columns.iter().map(|it| it.name.as_str());
            return Err(Error::input(cause).hint(text::suggest(name, known)));
        };
        columns.push(column);
    }
    Ok(columns)
}

/// Refuses a table whose first record has been taken for its header.
fn check_has_header(sample: &Sample, source: &Source<'_>) -> Result<()> {
    const LEAST_SENTENCE_WORDS: usize = 6;
    let columns = &sample.columns;
    let is_data = |(index, column): (usize, &Column)| {
        let name = value::fold(&column.name);
        // pandas numbers the columns that have no names.
        let is_number = name.parse::<f64>().is_ok() && name != index.to_string();
        let is_sentence = name.split(' ').count() >= LEAST_SENTENCE_WORDS && column.has_prose();
        is_sentence || (is_number && column.is_numeric()) || column.texts.contains(&name)
    };
    let has_usual_name = |it: &Column| it.words.is_answer() || it.words.is_input();
    let is_named = |it: &Column| has_usual_name(it) && it.name.split(' ').count() <= 2;
    if columns.iter().any(is_named) || !columns.iter().enumerate().any(is_data) {
        return Ok(());
    }
    let names: Vec<_> = (1..=columns.len())
        .map(|number| format!("NAME{number}"))
        .collect();
    Err(Error::input(format!(
        "`{}` seems to have no header: its first row is {}",
        source.path.display(),
        listed(columns.iter().map(|it| &it.name))
    ))
    .hint(format!(
        "name its columns with {}; if that row is the header, name the answer's with {}",
        source.option("columns", &names.join(",")),
        source.option("answer", "NAME")
    )))
}

fn ends_with_reply(column: &Column) -> bool {
    let last_is_reply = |chat: &Value| {
        let last = chat
            .as_array()
            .and_then(|messages| messages.get(1..)?.last());
        last.is_some_and(|message| message["role"] == "assistant")
    };
    column.is_shared() && column.has_conversations() && column.holds(last_is_reply)
}

/// The columns of the answer, among those that are not known to be inputs.
fn guess_answer<'a>(
    columns: &[&'a Column],
    has_inputs: bool,
    source: &Source<'_>,
) -> Result<Vec<&'a Column>> {
    if columns.len() + usize::from(has_inputs) < 2 {
        let path = source.path.display();
        let cause = format!("the records of `{path}` share no input and answer fields");
        return Err(Error::input(cause)
            .hint("give each record at least two fields, such as `question` and `answer`"));
    }
    let filled = those(columns, |it| it.filled().next().is_some());
    let named = without_twins(those(&filled, |it| it.words.is_answer()));
    let plainly_named = those(&named, |it| it.words.is_plain_answer());
    let others = those(&filled, |it| {
        !(it.words.is_input() || it.words.is_option() || it.words.is_metadata())
    });
    let likely = without_twins(those(&others, |it| {
        it.words.may_be_answer() || it.has_labels()
    }));
    let has_prose = has_inputs || filled.iter().any(|it| it.has_prose());
    let ends_with = |column: &Column| columns.last().is_some_and(|it| it.name == column.name);

    let candidates = if plainly_named.len() == 1 {
        plainly_named
    } else if !named.is_empty() {
        named
    } else if likely.len() > 1 && has_prose && likely.iter().all(|it| it.is_binary()) {
        // Each column says whether one label applies.
        return Ok(likely);
    } else if let Some(last) = likely
        .last()
        .filter(|it| !has_prose && ends_with(it) && it.words.may_be_answer())
    {
        vec![*last]
    } else if let [only] = likely[..]
        && let Some(last) = others.last().filter(|_| !has_prose && !ends_with(only))
        && !only.words.may_be_answer()
    {
        // In a table of features, one with few values is no likelier than the last.
        those(&others, |it| it.name == only.name || it.name == last.name)
    } else if !likely.is_empty() {
        likely
    } else if others.len() == filled.len() && (others.len() == 2 || !has_prose) {
        // Where no name says anything, a table has its result last.
        Vec::from_iter(others.last().copied())
    } else {
        others
    };
    if candidates.len() == 1 {
        return Ok(candidates);
    }
    let candidates = if candidates.is_empty() {
        columns
    } else {
        &candidates
    };
    let names = listed(candidates.iter().map(|it| &it.name));
    Err(source
        .cannot_tell(&format!("which of {names} holds the right answer"))
        .hint(format!(
            "name it with {}; several fields make one answer with {}",
            source.option("answer", "NAME"),
            source.option("answer", "A,B")
        )))
}

/// Of columns that are one label in two spellings, it keeps the one in words.
fn without_twins(mut columns: Vec<&Column>) -> Vec<&Column> {
    let all = columns.clone();
    columns.retain(|column| {
        let mut twins = all
            .iter()
            .filter(|other| column.is_twin_of(other))
            .peekable();
        let first = twins.peek().copied();
        let kept = twins.find(|twin| !twin.is_numeric()).or(first);
        kept.is_none_or(|kept| kept.name == column.name)
    });
    columns
}

/// The name of the answer in `column`, which leads into it where that holds more than the answer.
fn path_to_answer(column: &Column, named: &[String]) -> String {
    let name = &column.name;
    if let [path] = named {
        return if same_name(path, name) {
            name.clone()
        } else {
            path.clone()
        };
    }
    // SQuAD keeps each answer beside its position, and TriviaQA has a list of aliases.
    for (marker, key) in [("answer_start", "text"), ("aliases", "aliases")] {
        let has_marker = |value: &Value| match value.as_array() {
            Some(list) => list.iter().all(|inner| inner.get(marker).is_some()),
            None => value.get(marker).is_some(),
        };
        if column.holds(has_marker) {
            return format!("{name}.{key}");
        }
    }
    name.clone()
}

/// Where some fields have the usual names of inputs, only those are inputs, because the others may
/// give the answer away. Otherwise every field is one, unless it is seen to do that.
fn guess_inputs<'a>(
    columns: &[&'a Column],
    answer: &[&Column],
    source: &Source<'_>,
) -> Result<Vec<&'a Column>> {
    let reveals = |column: &Column| {
        let tells = |answer: &&Column| answer.has_labels() && column.tells(answer);
        // Among other fields, a finer label tells the answer as well as a twin does.
        let is_finer_label = column.has_labels() && columns.len() > 1 && answer.iter().any(tells);
        column.words.is_revealing() || (is_finer_label && !column.words.is_input())
    };
    let safe = those(columns, |it| it.is_shared() && !reveals(it));
    let usual = those(&safe, |it| it.words.is_input());
    let inputs = if usual.is_empty() {
        safe
    } else {
        those(&safe, |it| {
            it.words.is_input() || it.words.is_option() || it.words.is_subject()
        })
    };
    let question = if inputs.is_empty() {
        "which fields the harness may see".into()
    } else if inputs.len() < columns.len() && !decide(&inputs, answer) {
        let inputs = listed(inputs.iter().map(|it| &it.name));
        format!(
            "what else the harness needs: records that agree in {inputs} have different answers"
        )
    } else {
        return Ok(inputs);
    };
    Err(source.cannot_tell(&question).hint(format!(
        "list them with {}, without any that gives the answer away; the others are {}",
        source.option("inputs", "A,B"),
        listed(columns.iter().map(|it| &it.name))
    )))
}

/// Whether few records have the same `inputs` as an earlier one and another `answer`.
fn decide(inputs: &[&Column], answer: &[&Column]) -> bool {
    /// One record in this many may disagree, as people who label do.
    const NOISE: usize = 10;
    fn row<'a>(columns: &[&'a Column], index: usize) -> Vec<&'a String> {
        columns.iter().map(|column| &column.texts[index]).collect()
    }
    let records = inputs.first().map_or(0, |column| column.texts.len());
    let mut answer_by_inputs = HashMap::new();
    let disagrees = |index: &usize| {
        let own = row(answer, *index);
        *answer_by_inputs
            .entry(row(inputs, *index))
            .or_insert(own.clone())
            != own
    };
    (0..records).filter(disagrees).count() * NOISE <= records
}

fn options(inputs: &[&Column], answer: &Column) -> Option<Options> {
    let is_list = |value: &Value| {
        value
            .as_array()
            .is_some_and(|list| list.iter().all(Value::is_string))
    };
    let Some(column) = inputs.iter().find(|it| it.holds(is_list)) else {
        return options_in_columns(inputs, answer);
    };
    let mut pairs = column.texts.iter().zip(&answer.texts);
    Some(Options {
        field: column.name.clone(),
        hold_answer: pairs.all(|(list, answer)| list.contains(&Value::from(&**answer).to_string())),
    })
}

/// Options that have a column each, as `choice1` and `choice2` do.
fn options_in_columns(inputs: &[&Column], answer: &Column) -> Option<Options> {
    let columns = those(inputs, |it| it.words.is_option());
    let is_offered =
        |(row, text): (usize, &String)| columns.iter().any(|it| it.texts[row] == *text);
    let hold_answer = answer.texts.iter().enumerate().all(is_offered);
    let names: Vec<_> = columns.iter().map(|it| it.name.as_str()).collect();
    (names.len() > 1 && (hold_answer || answer.distinct() == names.len())).then(|| Options {
        field: names.join(", "),
        hold_answer,
    })
}
