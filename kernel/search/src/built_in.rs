//! The built-in prompts.

pub const PROMPTS: &[(&str, &str)] = &[
    ("edit", include_str!("prompts/edit.j2")),
    ("harness", include_str!("prompts/harness.j2")),
    ("case", include_str!("prompts/case.j2")),
    ("cases", include_str!("prompts/cases.j2")),
    ("format", include_str!("prompts/format.j2")),
    ("repair", include_str!("prompts/repair.j2")),
    (
        "trace/chat",
        "[asked the {{ model }}]\n{{ prompt }}\n[it replied]\n{{ reply }}",
    ),
    (
        "trace/run",
        "[ran]\n{{ source }}\n[{{ status }}]\n{{ stdout }}{{ stderr }}",
    ),
    (
        "trace/tool",
        "[tool] {{ name }}({{ args }}) -> {{ result }}",
    ),
    ("trace/note", "[note] {{ text }}"),
    ("trace/refused", "[refused] {{ error }}"),
    ("trace/text", "[{{ name }}]\n{{ text }}"),
    ("evo2/reflect", include_str!("prompts/evo2/reflect.j2")),
    ("evo2/describe", include_str!("prompts/evo2/describe.j2")),
    (
        "evo2/borrow",
        "{{ directive }} Borrow this strategy: {{ description }}",
    ),
    ("evo2/action-prefill", "Action:"),
    ("evo2/donor-prefill", "Action: crossover\nDonor:"),
    (
        "evo2/directive-prefill",
        "{{ chosen }}\nDirective: {{ opening }}",
    ),
    (
        "openevolve/companions",
        include_str!("prompts/openevolve/companions.j2"),
    ),
    (
        "evolvenet/branches",
        include_str!("prompts/evolvenet/branches.j2"),
    ),
    (
        "evolvenet/clients",
        include_str!("prompts/evolvenet/clients.j2"),
    ),
    (
        "evolvenet/judge",
        include_str!("prompts/evolvenet/judge.j2"),
    ),
    ("evolvenet/line", include_str!("prompts/evolvenet/line.j2")),
    (
        "evolvenet/lines",
        include_str!("prompts/evolvenet/lines.j2"),
    ),
    (
        "evolvenet/merge",
        include_str!("prompts/evolvenet/merge.j2"),
    ),
    ("evolvenet/rule", include_str!("prompts/evolvenet/rule.j2")),
    (
        "evolvenet/stance",
        include_str!("prompts/evolvenet/stance.j2"),
    ),
    ("evolvenet/judge-prefill", "Choice:"),
    ("evolvenet/line-prefill", "Answer:"),
    ("evolvenet/line-yes", " Yes"),
    ("evolvenet/line-no", " No"),
    (
        "evolvenet/router",
        include_str!("methods/evolvenet/router.py"),
    ),
    (
        "pacevolve/consolidate",
        include_str!("prompts/pacevolve/consolidate.j2"),
    ),
    (
        "pacevolve/ideas",
        include_str!("prompts/pacevolve/ideas.j2"),
    ),
    ("pacevolve/mend", include_str!("prompts/pacevolve/mend.j2")),
    (
        "pacevolve/novelty",
        include_str!("prompts/pacevolve/novelty.j2"),
    ),
    ("pacevolve/pool", include_str!("prompts/pacevolve/pool.j2")),
    (
        "pacevolve/select",
        include_str!("prompts/pacevolve/select.j2"),
    ),
    (
        "pacevolve/summarise",
        include_str!("prompts/pacevolve/summarise.j2"),
    ),
    ("pacevolve/idea-prefill", "Idea: {{ opening }}"),
    ("pacevolve/novelty-prefill", "Proposal 1:"),
    ("pacevolve/novelty-new", " new"),
    ("pacevolve/novelty-same", " same"),
    ("pacevolve/choice-prefill", "Choice:"),
    (
        "pacevolve/experiment-prefill",
        "{{ chosen }}\nExperiment: {{ opening }}",
    ),
    ("pacevolve/summary-prefill", "Summary:"),
    (
        "pacevolve/summary-fallback",
        "{{ summary }} {{ count }} experiments were run.",
    ),
];
