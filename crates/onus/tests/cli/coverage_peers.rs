//! Each coverage tool measures a small program, and its own report says which lines ran.

use std::collections::BTreeMap;

use crate::support::*;
use crate::writer_support::peer;

/// Whether each line that a tool counts ran.
type Report = BTreeMap<u64, bool>;

/// onus must give the report's answer for each of its lines that has a word on it.
#[track_caller]
fn assert_agrees(desk: &Desk, data: &str, path: &str, mut report: Report) {
    let source = desk.read(path);
    report.retain(|&line, _| {
        source
            .lines()
            .nth(line as usize - 1)
            .unwrap()
            .contains(char::is_alphanumeric)
    });
    assert!(
        report.values().filter(|&&ran| ran).count() >= 3 && report.values().any(|&ran| !ran),
        "{report:?}"
    );
    let questions: String = report
        .keys()
        .map(|line| format!(" --line {path}:{line}"))
        .collect();
    let output = desk.json(&format!("coverage --coverage {data}{questions}"), 10);
    let answer = |fact: &Value| {
        (
            fact["evidence"]["line"].as_u64().unwrap(),
            fact["detail"]["executed"] == true,
        )
    };
    assert_eq!(
        list(&output["facts"])
            .iter()
            .map(answer)
            .collect::<Report>(),
        report,
        "{data}"
    );
}

/// The column of lines that never ran, which coverage.py and Istanbul's reporters print as `3-5, 9`.
fn uncovered(table: &str, path: &str, separator: &str) -> Vec<u64> {
    let row = table
        .lines()
        .find(|row| row.trim_start().starts_with(path))
        .unwrap_or_else(|| panic!("{table}"));
    let mut lines = Vec::new();
    for run in row
        .rsplit(separator)
        .next()
        .unwrap()
        .split(',')
        .map(str::trim)
    {
        let (first, last) = run.split_once('-').unwrap_or((run, run));
        lines.extend(first.parse::<u64>().unwrap()..=last.parse().unwrap());
    }
    lines
}

/// For tools that list only the lines that never ran: the others that the source marks with `@` did.
fn marked_lines(source: &str, never_ran: &[u64]) -> Report {
    source
        .lines()
        .zip(1..)
        .filter(|(text, _)| text.ends_with('@'))
        .map(|(_, line)| (line, !never_ran.contains(&line)))
        .collect()
}

const C: &str = "static int unused(int n)
{
    return n * 2;
}
int main(int count, char **words)
{
    int sum = 0;
    for (int i = 0; i < 3; i++) {
        if (i == 7)
            sum += unused(i);
        else
            sum -= i;
    }
    switch (count) {
    case 5:
        return 1;
    default:
        break;
    }
    return 0;
}
";

#[test]
fn gcov_and_llvm_cov_agree() {
    let desk = Desk::new();
    desk.write("a.c", C);
    desk.tool("sh -c 'gcc --coverage a.c -o a && ./a && gcov -j a.gcda'");
    let mut report = Report::new();
    for row in desk.tool("gcov -t a.gcda").lines() {
        let [count, line] = [0, 1].map(|at| row.split(':').nth(at).unwrap().trim());
        if count != "-" {
            report.insert(line.parse().unwrap(), count != "#####");
        }
    }
    assert_agrees(&desk, "a.gcov.json.gz", "a.c", report);

    desk.tool("sh -c 'clang -fprofile-instr-generate -fcoverage-mapping a.c -o b && ./b && llvm-profdata merge *.profraw -o p'");
    let mut report = Report::new();
    for row in desk.tool("llvm-cov show b -instr-profile p").lines() {
        let [line, count] = [0, 1].map(|at| row.split('|').nth(at).unwrap().trim());
        if !count.is_empty() {
            report.insert(line.parse().unwrap(), count != "0");
        }
    }
    for format in ["text", "lcov"] {
        desk.write(
            "data",
            desk.tool(&format!(
                "llvm-cov export b -instr-profile p -format {format}"
            )),
        );
        assert_agrees(&desk, "data", "a.c", report.clone());
    }
}

#[test]
fn coverage_py_agrees_in_each_of_its_formats() {
    let desk = Desk::new();
    let source = "def unused():  #@\n    return max(  #@\n        1, 2,  #@\n    )\nfor n in range(2):  #@\n    if n == 7:  #@\n        unused()  #@\n    else:\n        total = min(  #@\n            n, 1,  #@\n        )\n";
    desk.write("pkg/m.py", source);
    desk.tool("python3 -m coverage run pkg/m.py");
    let never_ran = uncovered(&desk.tool("python3 -m coverage report -m"), "pkg/m.py", "%");
    let mut report = marked_lines(source, &never_ran);
    // The table names a statement by its first line.
    report.insert(3, report[&2]);
    for format in ["json", "xml", "lcov"] {
        desk.tool(&format!("python3 -m coverage {format} -q -o data"));
        assert_agrees(&desk, "data", "pkg/m.py", report.clone());
    }
}

#[test]
fn c8_and_nyc_agree_in_each_of_their_formats() {
    let source = "function unused() {\n  return 1; //@\n}\nlet total = 0; //@\nfor (const n of [1, 2]) { //@\n  if (n === 7) { //@\n    total = unused(); //@\n  } else {\n    total += n; //@\n  }\n}\n";
    for tool in ["c8/bin/c8.js", "nyc/bin/nyc.js"] {
        let desk = Desk::new();
        desk.write("package.json", "{}");
        desk.write("src/m.js", source);
        let table = desk.tool(&format!(
            "{} -r text -r json -r lcovonly -r cobertura -r clover node src/m.js",
            node_peer(tool)
        ));
        let report = marked_lines(source, &uncovered(&table, "m.js", "|"));
        let raw = if tool.starts_with("c8") {
            "tmp"
        } else {
            "lcov.info"
        };
        for data in [
            "coverage-final.json",
            "lcov.info",
            "cobertura-coverage.xml",
            "clover.xml",
            raw,
        ] {
            assert_agrees(
                &desk,
                &format!("coverage/{data}"),
                "src/m.js",
                report.clone(),
            );
        }
    }
}

#[test]
fn go_agrees_and_its_way_of_counting_is_said() {
    let desk = Desk::new();
    desk.write("svc/go.mod", "module example.org/m\n");
    desk.write("svc/p/a.go", "package p\n\nfunc Used(n int) int {\n\tn++\n\tif n > 5 {\n\t\treturn unused()\n\t}\n\tn--\n\tn *= 2\n\treturn n\n}\n\nfunc unused() int {\n\treturn 1\n}\n");
    desk.write(
        "svc/p/a_test.go",
        "package p\nimport \"testing\"\nfunc TestUsed(t *testing.T) { Used(1) }\n",
    );
    desk.tool("env -C svc go test -vet=off -coverprofile=../data ./p");
    desk.tool("env -C svc go tool cover -html=../data -o ../page.html");
    let page = desk.read("page.html");
    let listing = page
        .split("id=\"file0\"")
        .nth(1)
        .unwrap()
        .split("</pre>")
        .next()
        .unwrap();
    // The page colours each block. A line that lies wholly in one has that block's answer.
    let (mut report, mut ran) = (Report::new(), None);
    for (row, line) in listing.lines().zip(1..) {
        let opened = row
            .rfind("<span class=\"cov")
            .filter(|&at| row.rfind("</span>") < Some(at));
        if !row.contains("<span")
            && let Some(ran) = ran
        {
            report.insert(line, ran);
        }
        if opened.is_some() || row.contains("</span>") {
            ran = opened.map(|at| !row[at..].starts_with("<span class=\"cov0"));
        }
    }
    assert_agrees(&desk, "data", "svc/p/a.go", report);
    desk.onus("coverage --coverage data --line svc/p/a.go:4")
        .exits(0)
        .says("Go counts a block when it is entered");
    desk.onus("coverage --coverage data --symbol unused")
        .exits(10);
}

#[test]
fn jacoco_agrees_and_what_it_misses_is_said() {
    let desk = Desk::new();
    let source = "package p;\npublic class A {\n  static void fails() {\n    throw new Error(\"\" + 1 / (int) Math.abs(0.0));\n  }\n  public static void run() {\n    int n = Math.abs(1);\n    if (n > 5) {\n      n = 2;\n    }\n    n++;\n    try { fails(); } catch (RuntimeException e) { n--; }\n  }\n}\n";
    desk.write("src/main/java/p/A.java", source);
    let jars = ["org.jacoco.core", "org.jacoco.report", "asm-all"]
        .map(|name| format!("/usr/share/java/{name}.jar"))
        .join(":");
    desk.tool(&format!(
        "javac --release 11 -cp {jars} -d classes src/main/java/p/A.java {}",
        peer("Jacoco.java")
    ));
    let printed = desk.tool(&format!("java -cp {jars}:classes Jacoco"));
    let rows = printed.lines().map(|row| row.split_once(' ').unwrap());
    assert_agrees(
        &desk,
        "data",
        "src/main/java/p/A.java",
        rows.map(|(line, ran)| (line.parse().unwrap(), ran == "true"))
            .collect(),
    );
    desk.onus("coverage --coverage data --symbol fails")
        .exits(10)
        .says("JaCoCo misses code that ends by throwing");
}
