//! Porter's stemmer, with NLTK's departures from it. LoCoMo's published scores use NLTK's.
//!
//! Each table here holds rules written `suffix>replacement`. The first suffix that matches decides.

/// Whole words with a fixed stem.
const IRREGULAR: &str = "sky>sky skies>sky dying>die lying>lie tying>tie news>news inning>inning \
    innings>inning outing>outing outings>outing canning>canning cannings>canning howe>howe \
    proceed>proceed exceed>exceed succeed>succeed";
const PLURALS: &str = "sses>ss ies>i ss>ss s>";
const DOUBLE_SUFFIXES: &str = "ational>ate tional>tion enci>ence anci>ance izer>ize bli>ble \
    entli>ent eli>e ousli>ous ization>ize ation>ate ator>ate alism>al iveness>ive fulness>ful \
    ousness>ous aliti>al iviti>ive biliti>ble fulli>ful";
const SUFFIXES: &str = "icate>ic ative> alize>al iciti>ic ical>ic ful> ness>";
const ENDINGS: &str =
    "al> ance> ence> er> ic> able> ible> ant> ement> ment> ent> ou> ism> ate> iti> ous> ive> ize>";

fn rules(table: &str) -> impl Iterator<Item = (&str, &str)> {
    table.split(' ').filter_map(|rule| rule.split_once('>'))
}

/// `c` for each consonant of `word`, and `v` for each vowel.
fn shape(word: &str) -> String {
    let mut shape = String::new();
    for letter in word.chars() {
        let is_vowel = "aeiou".contains(letter) || (letter == 'y' && shape.ends_with('c'));
        shape.push(if is_vowel { 'v' } else { 'c' });
    }
    shape
}

/// Porter's measure of a stem's length: how often a consonant follows a vowel.
fn measure(stem: &str) -> usize {
    shape(stem).matches("vc").count()
}

/// Whether `stem` ends in a short syllable, as `hop` does.
fn ends_short(stem: &str) -> bool {
    let shape = shape(stem);
    shape == "vc" || (shape.ends_with("cvc") && !stem.ends_with(['w', 'x', 'y']))
}

/// Applies the first rule of `table` that matches, if its stem has at least `min_measure`.
fn apply(word: String, table: &str, min_measure: usize) -> String {
    for (suffix, replacement) in rules(table) {
        if let Some(stem) = word.strip_suffix(suffix) {
            if measure(stem) >= min_measure {
                return [stem, replacement].concat();
            }
            break;
        }
    }
    word
}

/// Step 1a.
fn without_plural(word: String) -> String {
    if word.chars().count() == 4 && word.ends_with("ies") {
        return apply(word, "ies>ie", 0);
    }
    apply(word, PLURALS, 0)
}

/// Step 1b: removes `ed` and `ing`, and mends the stem that is left.
fn without_tense(word: String) -> String {
    if word.ends_with("ied") {
        let is_short = word.chars().count() == 4;
        return apply(word, if is_short { "ied>ie" } else { "ied>i" }, 0);
    }
    if word.ends_with("eed") {
        return apply(word, "eed>ee", 1);
    }
    let stem = word.strip_suffix("ed").or(word.strip_suffix("ing"));
    let Some(stem) = stem.filter(|stem| shape(stem).contains('v')) else {
        return word;
    };
    let mut shorter = stem.to_owned();
    let doubled_letter = shorter.pop().filter(|last| shorter.ends_with(*last));
    if doubled_letter.is_some() && shape(stem).ends_with('c') {
        let stays_double = stem.ends_with(['l', 's', 'z']);
        return if stays_double { stem.into() } else { shorter };
    }
    let lost_its_e = ["at", "bl", "iz"].iter().any(|end| stem.ends_with(end))
        || (measure(stem) == 1 && ends_short(stem));
    if lost_its_e {
        format!("{stem}e")
    } else {
        stem.into()
    }
}

/// Step 1c: a final `y` after a consonant becomes `i`.
fn without_final_y(word: String) -> String {
    match word.strip_suffix('y').map(shape) {
        Some(shape) if shape.len() > 1 && shape.ends_with('c') => apply(word, "y>i", 0),
        _ => word,
    }
}

/// Steps 2 to 4.
fn without_suffixes(mut word: String) -> String {
    word = apply(word, "alli>al", 1);
    word = if word.ends_with("logi") {
        apply(word, "ogi>og", 1)
    } else {
        apply(word, DOUBLE_SUFFIXES, 1)
    };
    word = apply(word, SUFFIXES, 1);
    if word.ends_with("sion") || word.ends_with("tion") {
        apply(word, "ion>", 2)
    } else {
        apply(word, ENDINGS, 2)
    }
}

/// Step 5: drops a final `e`, and one of two final `l`s, from a stem that is long enough.
fn without_final_letter(mut word: String) -> String {
    if let Some(stem) = word.strip_suffix('e') {
        let min_measure = if ends_short(stem) { 2 } else { 1 };
        word = apply(word, "e>", min_measure);
    }
    if word.ends_with("ll") {
        word = apply(word, "l>", 2);
    }
    word
}

/// The stem of a word in lower case.
pub fn stem(word: &str) -> String {
    if let Some((_, stem)) = rules(IRREGULAR).find(|(form, _)| *form == word) {
        return stem.into();
    }
    if word.chars().count() <= 2 {
        return word.into();
    }
    let word = without_plural(word.into());
    let word = without_tense(word);
    let word = without_final_y(word);
    let word = without_suffixes(word);
    without_final_letter(word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_stem_as_in_nltk() {
        let known = "caresses>caress ties>tie ponies>poni agreed>agre feed>feed hopping>hop \
            falling>fall filing>file happy>happi enjoy>enjoy relational>relat \
            generalization>gener hopefully>hope biology>biolog adoption>adopt \
            controlling>control rate>rate cease>ceas dying>die died>die using>use is>is \
            cafés>café";
        for (word, expected) in rules(known) {
            assert_eq!(stem(word), expected, "{word}");
        }
    }
}
