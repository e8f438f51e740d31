//! Python behaves as its authors expect, and the same on every back end.

use coevo_core::Harness;
use coevo_core::abi::Status;
use coevo_core::service::sandbox::Program;
use serde_json::json;

use crate::rig::{Check, Rig, load, solve};

on!(python:
    loading_checks_without_calling,
    any_function_takes_any_arguments,
    output_is_strict_json,
    a_traceback_shows_only_the_guest,
    a_guest_uses_its_own_files,
    contest_programs_read_and_write,
    a_script_ends_with_its_exit_code,
    the_standard_library_is_there,
    a_missing_package_names_the_setting,
);

async fn loading_checks_without_calling(rig: Rig) {
    let load = |source| rig.run(load(Harness::single("harness.py", source)));
    load("def solve(item): 1 / 0\nif __name__ == '__main__': 1 / 0")
        .await
        .ok();
    load("solve = 1")
        .await
        .ends(Status::Error, "`harness.py` defines no function `solve`");
    load("x = 1\ndef solve(:").await.ends(
        Status::Error,
        "SyntaxError: invalid syntax (harness.py, line 2)",
    );
    load("import sys; sys.exit(0)")
        .await
        .ends(Status::Error, "exited with code 0");
    load("\0").await.ends(Status::Error, "null bytes");
}

async fn any_function_takes_any_arguments(rig: Rig) {
    let code = Harness::single("random.py", "def score(a, b): return a + b").into();
    let call = Program::Call {
        code,
        function: "score".into(),
        args: vec![[1].into(), [2].into()],
    };
    assert_eq!(rig.run(call).await.ok().output.to_value(), json!([1, 2]));
}

async fn output_is_strict_json(rig: Rig) {
    let prelude = "import array, dataclasses, json\n@dataclasses.dataclass\nclass Point: x: int\n\
        cycle = []; cycle += [cycle]";
    let returns = async |value| {
        rig.harness(&format!("{prelude}\ndef solve(item): return {value}"))
            .await
    };
    let converted = returns("[(1, 2), Point(3), {4: 5}, array.array('d', [0.5])]")
        .await
        .ok()
        .output
        .to_value();
    assert_eq!(converted, json!([[1, 2], { "x": 3 }, { "4": 5 }, [0.5]]));
    for (value, words) in [
        ("[float('nan')]", "NaN"),
        ("-float('inf')", "infinity"),
        ("{1}", "`set`"),
        ("cycle", "Circular"),
        ("10 ** 400", "out of range"),
        ("json.loads('[' * 150 + ']' * 150)", "recursion"),
    ] {
        returns(value).await.ends(Status::InvalidOutput, words);
    }
}

async fn a_traceback_shows_only_the_guest(rig: Rig) {
    let outcome = rig
        .harness("import coevo\ndef solve(item):\n    coevo.tool('shell')")
        .await;
    let outcome = outcome.ends(
        Status::Error,
        "add it to `grants.tools` (harness.py, line 3)",
    );
    assert_eq!(
        outcome.stderr,
        "Traceback (most recent call last):\n  File \"harness.py\", line 3, in solve\n    \
         coevo.tool('shell')\n\
         Denied: the tool `shell` is not granted; add it to `grants.tools`\n"
    );
    let endless = rig
        .harness("def solve(item): solve(item)")
        .await
        .ends(Status::Error, "RecursionError");
    assert!(endless.stderr.len() < 2000, "{}", endless.stderr);
}

async fn a_guest_uses_its_own_files(rig: Rig) {
    let mut code = Harness::single("harness.py", include_str!("../guests/files.py"));
    code.insert("package/helper.py".into(), "VALUE = 1".into());
    code.insert("statistics.py".into(), "OWN = True".into());
    code.insert("data/program.py".into(), "def answer(): return 42".into());
    code.insert("data/blob".into(), vec![255, 0]);
    assert_eq!(
        rig.run(solve(code, json!({}))).await.ok().output.to_value(),
        42
    );
}

async fn contest_programs_read_and_write(rig: Rig) {
    for source in [
        "print(input()); print(input())",
        "import sys; sys.stdout.buffer.write(sys.stdin.buffer.read())",
        "print(open(0).read(), end='')",
        "import os; os.write(1, os.read(0, 100))",
        "import io, os; print(io.BytesIO(os.read(0, os.fstat(0).st_size)).read().decode(), end='')",
        "import fileinput\nfor line in fileinput.input(): print(line, end='')",
        "import sys; out = open(1, 'w'); out.write(open('/dev/stdin').read())",
        "import atexit, sys; atexit.register(sys.stdout.write, sys.stdin.read())",
        "import threading as t; t.stack_size(1 << 26); \
         t.Thread(target=lambda: print(*open(0), sep='', end='')).start()",
    ] {
        assert_eq!(
            rig.solver(source, "1 2\né\n").await.ok().stdout,
            "1 2\né\n",
            "{source}"
        );
    }
    let long = "1234567\n".repeat(100_000);
    assert_eq!(
        rig.solver("import sys; print(sum(map(int, sys.stdin)))", &long)
            .await
            .ok()
            .stdout,
        "123456700000\n"
    );
    rig.solver("pass", &long).await.ok();
    rig.solver("input()", "")
        .await
        .ends(Status::Error, "EOFError");
}

async fn a_script_ends_with_its_exit_code(rig: Rig) {
    for source in [
        "print(1); exit()",
        "import sys; print(1); sys.exit(0)",
        "import os; print(1, flush=True); os._exit(0)",
    ] {
        assert_eq!(rig.solver(source, "").await.ok().stdout, "1\n");
    }
    rig.solver("exit(3)", "")
        .await
        .ends(Status::Error, "code 3");
    assert_eq!(
        rig.solver("exit('why')", "")
            .await
            .ends(Status::Error, "code 1")
            .stderr,
        "why\n"
    );
    let tests =
        "import unittest\nclass T(unittest.TestCase):\n def test(self): assert 0\nunittest.main()";
    assert!(
        rig.solver(tests, "")
            .await
            .ends(Status::Error, "code 1")
            .stderr
            .contains("FAILED (failures=1)")
    );
}

async fn the_standard_library_is_there(rig: Rig) {
    for (source, printed) in [
        (
            "import sqlite3; \
             print(*sqlite3.connect(':memory:').execute('select 1 + 1').fetchone())",
            "2",
        ),
        (
            "import xml.etree.ElementTree as x; \
             print(x.fromstring('<a>b</a>').text, 'é'.encode('cp437'))",
            "b b'\\x82'",
        ),
        (
            "import hashlib, zlib; print(hashlib.md5(b'').hexdigest()[:4], zlib.crc32(b'a'))",
            "d41d 3904355907",
        ),
        (
            "from datetime import datetime as d; print(d.strptime('2020-02', '%Y-%m').month)",
            "2",
        ),
        (
            "import concurrent.futures as f; print(*f.ThreadPoolExecutor().map(abs, [-1, 2]))",
            "1 2",
        ),
        ("import time; print(time.process_time() >= 0)", "True"),
        (
            "import functools, sys; sys.setrecursionlimit(9999)\n@functools.cache\n\
             def f(n): return n and 1 + f(n - 1)\nprint(f(900))",
            "900",
        ),
    ] {
        assert_eq!(rig.solver(source, "").await.ok().stdout.trim(), printed);
    }
}

async fn a_missing_package_names_the_setting(rig: Rig) {
    let (module, setting) = if rig.is_native() {
        ("no_such_module", "`sandbox.packages`")
    } else {
        ("numpy", "`sandbox.kind = \"native\"`")
    };
    rig.harness(&format!("import {module}"))
        .await
        .ends(Status::Error, setting);
}
