//! Porter's stemmer with NLTK's departures from it, which LoCoMo's scores rest on.

/// Each table holds `suffix>replacement` rules. The first suffix that matches decides.
const IRREGULAR: &str = "sky>sky skies>sky dying>die lying>lie tying>tie news>news inning>inning innings>inning \
    outing>outing outings>outing canning>canning cannings>canning howe>howe proceed>proceed exceed>exceed \
    succeed>succeed";
const PLURALS: &str = "sses>ss ies>i ss>ss s>";
const DOUBLE_SUFFIXES: &str = "ational>ate tional>tion enci>ence anci>ance izer>ize bli>ble entli>ent eli>e \
    ousli>ous ization>ize ation>ate ator>ate alism>al iveness>ive fulness>ful ousness>ous aliti>al iviti>ive \
    biliti>ble fulli>ful";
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
        shape.push(
            if "aeiou".contains(letter) || (letter == 'y' && shape.ends_with('c')) {
                'v'
            } else {
                'c'
            },
        );
    }
    shape
}

fn measure(stem: &str) -> usize {
    shape(stem).matches("vc").count()
}

fn ends_short(stem: &str) -> bool {
    let shape = shape(stem);
    shape == "vc" || (shape.ends_with("cvc") && !stem.ends_with(['w', 'x', 'y']))
}

/// Applies the rule of `table` that matches, where its stem measures at least `least`.
fn apply(word: String, table: &str, least: usize) -> String {
    match rules(table)
        .find_map(|(suffix, replacement)| Some((word.strip_suffix(suffix)?, replacement)))
    {
        Some((stem, replacement)) if measure(stem) >= least => [stem, replacement].concat(),
        _ => word,
    }
}

fn without_tense(word: String) -> String {
    if word.ends_with("ied") {
        let rule = if word.chars().count() == 4 {
            "ied>ie"
        } else {
            "ied>i"
        };
        return apply(word, rule, 0);
    }
    if word.ends_with("eed") {
        return apply(word, "eed>ee", 1);
    }
    let stem = word
        .strip_suffix("ed")
        .or(word.strip_suffix("ing"))
        .filter(|stem| shape(stem).contains('v'));
    let Some((stem, last)) = stem.zip(stem.and_then(|stem| stem.chars().last())) else {
        return word;
    };
    let shorter = &stem[..stem.len() - last.len_utf8()];
    if shorter.ends_with(last) && shape(stem).ends_with('c') {
        if "lsz".contains(last) {
            stem.into()
        } else {
            shorter.into()
        }
    } else if ["at", "bl", "iz"].iter().any(|end| stem.ends_with(end))
        || (measure(stem) == 1 && ends_short(stem))
    {
        format!("{stem}e")
    } else {
        stem.into()
    }
}

/// The stem of a word in lower case.
pub fn stem(word: &str) -> String {
    let length = word.chars().count();
    match rules(IRREGULAR).find(|(form, _)| *form == word) {
        Some((_, stem)) => return stem.into(),
        None if length <= 2 => return word.into(),
        None => {}
    }
    let plurals = if length == 4 && word.ends_with("ies") {
        "ies>ie"
    } else {
        PLURALS
    };
    let mut word = without_tense(apply(word.into(), plurals, 0));
    if word
        .strip_suffix('y')
        .map(shape)
        .is_some_and(|shape| shape.len() > 1 && shape.ends_with('c'))
    {
        word = apply(word, "y>i", 0);
    }
    word = apply(word, "alli>al", 1);
    word = if word.ends_with("logi") {
        apply(word, "ogi>og", 1)
    } else {
        apply(word, DOUBLE_SUFFIXES, 1)
    };
    word = apply(word, SUFFIXES, 1);
    let endings = if word.ends_with("sion") || word.ends_with("tion") {
        "ion>"
    } else {
        ENDINGS
    };
    word = apply(word, endings, 2);
    if word
        .strip_suffix('e')
        .is_some_and(|stem| measure(stem) > usize::from(ends_short(stem)))
    {
        word.pop();
    }
    if word.ends_with("ll") {
        apply(word, "l>", 2)
    } else {
        word
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_stem_as_in_nltk() {
        let known = "caresses>caress ties>tie ponies>poni agreed>agre feed>feed hopping>hop falling>fall filing>file \
            happy>happi enjoy>enjoy relational>relat generalization>gener hopefully>hope biology>biolog adoption>adopt \
            controlling>control rate>rate cease>ceas dying>die died>die using>use is>is cafés>café";
        for (word, expected) in rules(known) {
            assert_eq!(stem(word), expected, "{word}");
        }
    }
}
