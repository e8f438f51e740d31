//! What a field's name says of its part in a task.

use std::sync::LazyLock;

use regex::Regex;

use crate::value::regex;

/// Words that name the right answer.
const ANSWERS: &str = "answer answers label labels target targets gold ideal expected truth correct \
    output groundtruth 答案 标签 正解 정답 antwort respuesta réponse etiqueta ответ";
/// Words that may follow one of those, as in `answer_key`.
const ANSWER_PARTS: &str = "text name key idx index id option choice letter value number";
/// Words that name the answer in some files, and a mere attribute in others.
const POSSIBLE_ANSWERS: &str = "solution class category categories intent intents sentiment polarity emotion \
    topic tag tags genre genres response completion summary translation result reference 类别";
/// Words that name a list of answers of which any is right.
const ALTERNATIVES: &str = "answer answers aliases ideal references targets text";
const INPUTS: &str = "question input text prompt problem message messages query body context ctx \
    tokens passage instruction sentence premise hypothesis choices options endings title content review \
    tweet comment utterance document article description headline abstract story paragraph claim \
    request dialogue conversation schema table goal 问题 文本 内容 句子 frage pregunta texto texte";
/// Words that name one option of a multiple choice, where a number or a letter follows them.
const OPTIONS: &str = "option choice ending sol answer ans op alternative";
/// Words that mark a field as somebody's attempt at the answer, or as the way to it.
const REVEALING: &str = "incorrect wrong distractor predicted prediction pred rejected chosen \
    annotator explanation rationale reasoning solution equation confidence";
/// Words that name a fact about a record.
const METADATA: &str = "split fold source lang language date time timestamp author user username \
    url dataset version at customer client";
/// Words that name what an input is about, unless the field is the answer.
const SUBJECTS: &str = "topic subject aspect";
const IDS: &str = "id idx index ind uid uuid guid qid";

fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

/// A field's name, in lower-case words.
pub struct Name {
    words: Vec<String>,
    /// Whether a number or a letter followed them, as in `sentence2` and `answerA`.
    is_numbered: bool,
}

impl Name {
    pub fn new(name: &str) -> Self {
        static WORD: LazyLock<Regex> =
            LazyLock::new(|| regex(r"\p{Lu}?[\p{L}--\p{Lu}]+|\p{Lu}+|[0-9]+"));
        let words = WORD
            .find_iter(name)
            .map(|word| word.as_str().to_lowercase());
        let mut words: Vec<_> = words.collect();
        let is_counter = |word: &mut String| word.len() == 1 || word.parse::<u32>().is_ok();
        let is_numbered = words.len() > 1 && words.pop_if(is_counter).is_some();
        Self { words, is_numbered }
    }

    /// Whether its last word is in `list`. That word says what the field is.
    fn ends_in(&self, list: &str) -> bool {
        self.words.last().is_some_and(|word| is_among(word, list))
    }

    fn has(&self, list: &str) -> bool {
        self.words.iter().any(|word| is_among(word, list))
    }

    pub fn is_answer(&self) -> bool {
        let mut words = self
            .words
            .iter()
            .rev()
            .skip_while(|word| is_among(word, ANSWER_PARTS));
        let names_answer = words.next().is_some_and(|word| is_among(word, ANSWERS));
        names_answer && !self.is_numbered && !self.has(REVEALING)
    }

    /// Whether it names the answer with nothing that could make it another field's variant.
    pub fn is_plain_answer(&self) -> bool {
        self.is_answer() && (self.words.len() == 1 || self.has("gold correct true"))
    }

    pub fn may_be_answer(&self) -> bool {
        self.ends_in(POSSIBLE_ANSWERS) && !self.is_numbered
    }

    pub fn holds_alternatives(&self) -> bool {
        self.ends_in(ALTERNATIVES)
    }

    /// Whether numbers in the field stand for classes.
    pub fn holds_classes(&self) -> bool {
        self.has("label labels class category intent")
    }

    pub fn is_input(&self) -> bool {
        self.ends_in(INPUTS) && !self.has(ANSWERS) && !self.is_revealing()
    }

    pub fn is_option(&self) -> bool {
        let is_letter = matches!(&self.words[..], [only] if is_among(only, "a b c d e f"));
        let is_joined = matches!(&self.words[..], [only] if is_among(only, "opa opb opc opd"));
        is_letter
            || is_joined
            || (self.is_numbered && self.ends_in(OPTIONS) && !self.has(REVEALING))
    }

    pub fn is_revealing(&self) -> bool {
        self.has(REVEALING) || (self.has(ANSWERS) && !self.is_option())
    }

    pub fn is_metadata(&self) -> bool {
        self.ends_in(METADATA)
    }

    /// Whether it may say whose a record is.
    pub fn names_owner(&self) -> bool {
        self.is_id() || self.ends_in("customer client user username author")
    }

    pub fn is_subject(&self) -> bool {
        self.ends_in(SUBJECTS)
    }

    /// pandas calls its index `Unnamed: 0`, or in Parquet `__index_level_0__`.
    pub fn is_id(&self) -> bool {
        let is_index = self.words == ["unnamed"] || self.words == ["index", "level"];
        is_index || (self.ends_in(IDS) && !self.is_answer())
    }
}
