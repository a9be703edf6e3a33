use super::*;

/// Reads the first of `files`. A package is `line:name=version`, with `*` for the project's own; a gap is `gap@line`.
#[track_caller]
fn check(files: &[(&str, &str)], expected: &str) {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    let (path, mut gaps) = (files[0].0, Vec::new());
    let mut contents = Format::of(path)
        .unwrap()
        .read(&Tree::on_disk(folder.path()), &[path])
        .report_to(&mut gaps);
    contents.packages.sort();
    let show = |one: &Locked| {
        let own = if one.is_own { "*" } else { "" };
        format!(
            "{}:{own}{}={}",
            one.line,
            one.name,
            one.version.as_deref().unwrap_or("?")
        )
    };
    let gaps_shown = gaps
        .iter()
        .map(|gap| format!("gap@{}", gap.line.unwrap_or(0)));
    let shown: Vec<_> = contents
        .packages
        .iter()
        .map(show)
        .chain(gaps_shown)
        .collect();
    assert_eq!(shown.join(" "), expected, "{gaps:?}");
}

#[test]
fn toml_lockfiles_tell_the_projects_own_packages() {
    let crates = "[[package]]\nname = 'a'\nversion = '1.0.0'\nsource = 'registry+x'\n[[package]]\nname = 'b'\nversion = '2.0.0'";
    check(&[("Cargo.lock", crates)], "3:a=1.0.0 7:*b=2.0.0");
    check(
        &[
            ("Cargo.lock", crates),
            ("Cargo.toml", "patch.crates-io.b.path = 'vendor/b'"),
        ],
        "3:a=1.0.0 7:b=2.0.0",
    );
    check(&[("poetry.lock", "[metadata]\nlock-version = '2.0'")], "");
    check(
        &[(
            "poetry.lock",
            "[[package]]\nname = 'a'\nversion = '1'\nsource.type = 'directory'",
        )],
        "3:*a=1",
    );
    check(
        &[(
            "uv.lock",
            "[[package]]\nname = 'a'\nsource = { editable = '.' }",
        )],
        "2:*a=?",
    );
    check(
        &[(
            "pdm.lock",
            "[[package]]\nname = 'a'\nversion = '1'\npath = './a-1.tar.gz'",
        )],
        "3:a=1",
    );
    check(&[("pylock.toml", "[[packages]]\nname = 'a'")], "2:a=?");
}

#[test]
fn json_lockfiles_give_real_names() {
    let by_path = r#"{"packages": {"": {"version": "9"},
        "node_modules/x/node_modules/@s/a": {"version": "1.0.0"},
        "node_modules/b": {"name": "real", "version": "2.0.0"}, "node_modules/me": {"link": true}}}"#;
    check(
        &[("package-lock.json", by_path)],
        "1:*me=? 2:@s/a=1.0.0 3:real=2.0.0",
    );
    let nested = r#"{"dependencies": {"a": {"version": "1.0.0", "dependencies": {
        "b": {"version": "npm:c@2.0.0"},
        "d": {"version": "github:o/d#1"},
        "e": {"version": "file:../e"}}}}}"#;
    check(
        &[("package-lock.json", nested)],
        "1:a=1.0.0 2:c=2.0.0 3:d=? 4:*e=?",
    );
    let pipenv = r#"{"_meta": {"hash": {}}, "default": {"a": {"version": "==1.0"}}, "docs": {"me": {"path": "."}}}"#;
    check(&[("Pipfile.lock", pipenv)], "1:a=1.0 1:*me=?");
}

#[test]
fn pnpm_is_read_in_any_layout_of_yaml() {
    let keys = "lockfileVersion: 6\npackages:\n\n    /@s/a/1.0.0_p@2.0.0:\n        dev: true\n    /b@2.0.0(p@1.0.0): {}\n    '@s/c@3.0.0-rc.1': {}\n    me@file:libs/me: {}\nsnapshots:\n  d@1.0.0: {}";
    check(
        &[("pnpm-lock.yaml", keys)],
        "4:@s/a=1.0.0 6:b=2.0.0 7:@s/c=3.0.0-rc.1 8:*me=?",
    );
    let two = "---\nlockfileVersion: 9\npackages: {a@1.0.0: {}}\n---\nlockfileVersion: 9\npackages: {'g@https://x/y': {version: 2.10.0}}";
    check(&[("pnpm-lock.yaml", two)], "3:a=1.0.0 6:g=2.10.0");
}

#[test]
fn yarn_is_read_through_aliases_and_quotes() {
    let classic = r#""@s/a@^1", "@s/a@~1":
  "version" "1.0.0"
  dependencies:
    version "^9"
b@^1, "b@npm:real@2":
  version "2.0.0"
"c@npm:bare":
  version "3.0.0"
d@^1:
  version "4.0.0"
  resolved "https://example.org/@s%2fother/-/other-4.0.0.tgz#00"
"me@file:libs/me":
  version "0.1.0"
e@1:
  integrity x
"#;
    check(
        &[("yarn.lock", classic)],
        "2:@s/a=1.0.0 6:real=2.0.0 8:bare=3.0.0 10:@s/other=4.0.0 13:*me=0.1.0 gap@14",
    );
    let berry = "__metadata:\n  version: 8\n'b@npm:real@^2':\n  version: 2.0.0\n  resolution: 'real@npm:2.0.0'\n'me@workspace:.':\n  version: 0.0.0\n  resolution: 'me@workspace:.'\nx@1:\n  version: 1";
    check(&[("yarn.lock", berry)], "4:real=2.0.0 7:*me=0.0.0 gap@10");
}

#[test]
fn go_gives_the_standard_library_and_what_replaces_a_module() {
    let module = "module a.io/o/m\ngo 1.21\nrequire (\n a.io/a v1.0.0 // indirect\n a.io/b v1.0.0\n a.io/o/m/sub v1.0.0\n a.io/fork v1.0.0\n)\nreplace a.io/b => a.io/c v2.0.0\nreplace a.io/o/m/sub => ./sub\nreplace a.io/fork => ../fork";
    check(
        &[("go.mod", module)],
        "2:stdlib=1.21.0 4:a.io/a=v1.0.0 9:a.io/c=v2.0.0 10:*a.io/o/m/sub=? 11:a.io/fork=?",
    );
    check(
        &[("go.mod", "module m\ngo 1.21.0\ntoolchain go1.22rc2")],
        "3:stdlib=1.22.0-rc.2",
    );
    check(
        &[(
            "go.mod",
            "module m\ngo 1.22.1\ntoolchain go1.21.3\nrequir a.io/a v1.0.0",
        )],
        "2:stdlib=1.22.1 gap@4",
    );
}

#[test]
fn an_old_go_module_needs_its_sums() {
    let module = ("go.mod", "module m\ngo 1.16\nrequire a.io/a v1.0.0");
    let sums = "a.io/a v1.0.0 h\na.io/b v1.9.0 h\na.io/b v1.10.0 h\na.io/b v1.10.0/go.mod h\na.io/unused v1.0.0/go.mod h";
    check(
        &[module, ("go.sum", sums)],
        "2:stdlib=1.16.0 3:a.io/a=v1.0.0 3:a.io/b=v1.10.0",
    );
    check(&[module], "2:stdlib=1.16.0 3:a.io/a=v1.0.0 gap@0");
}

#[test]
fn a_go_workspace_is_resolved_as_one() {
    let files = [
        (
            "go.work",
            "go 1.22.0\nuse (\n./x\n./y\n../z\n)\nreplace a.io/b => a.io/b v0.9.0",
        ),
        (
            "x/go.mod",
            "module x.io/x\ngo 1.21\nrequire a.io/a v1.0.0\nrequire y.io/y v1.0.0",
        ),
        (
            "y/go.mod",
            "module y.io/y\ngo 1.21\nrequire a.io/a v1.1.0\nrequire a.io/b v1.0.0",
        ),
    ];
    check(
        &files,
        "1:stdlib=1.22.0 7:a.io/b=v0.9.0 4:*y.io/y=v1.0.0 3:a.io/a=v1.1.0 gap@5",
    );
}

#[test]
fn every_line_of_pip_locks_something_chooses_nothing_or_is_a_gap() {
    let pins = ("pins.txt", "p==2.10\nq<2");
    let project = (
        "pyproject.toml",
        "[project]\nname = 'me'\ndependencies = ['a']\noptional-dependencies.web = ['w']",
    );
    for (text, expected) in [
        (
            "# c\nA[x]==1.0 \\\n  --hash=sha256:0\nb>=2\nc==1.*",
            "2:A=1.0 4:b=? 5:c=?",
        ),
        (
            "a (==1.0) ; os_name == 'nt'\nb>=1,==1.2\nc === 3",
            "1:a=1.0 2:b=1.2 3:c=3",
        ),
        ("p\n-c pins.txt", "1:p=2.10"),
        ("--pre -rpins.txt", "1:p=2.10 2:q=?"),
        ("--requirem=pins.txt", "1:p=2.10 2:q=?"),
        ("-i https://example.org --no-binary :all:", ""),
        (
            "../w/a_b-2.10-py3-none-any.whl\nb-1.0.tar.gz\nc @ https://example.org/c-3.0%2Bx-py3-none-any.whl#sha256=0",
            "1:a_b=2.10 2:b=1.0 3:c=3.0+x",
        ),
        (
            "-e git+https://example.org/g.git#egg=g\nh @ git+https://example.org/h.git@v1",
            "1:g=? 2:h=?",
        ),
        ("-e .\na==1", "2:a=1"),
        (".[web]\na==1", "2:a=1 gap@1"),
        ("./elsewhere", "gap@1"),
        (
            "git+https://example.org/g.git\n--unheard-of\n-r secrets.env\n-r ../out.txt\na b\n${PACKAGE}",
            "gap@1 gap@2 gap@3 gap@4 gap@5 gap@6",
        ),
        ("-r absent.txt", "gap@0"),
    ] {
        check(&[("requirements.txt", text), pins, project], expected);
    }
}

#[test]
fn what_is_no_lockfile_is_a_gap() {
    for name in [
        "package-lock.json",
        "Cargo.lock",
        "go.mod",
        "pnpm-lock.yaml",
        "yarn.lock",
        "uv.lock",
        "Pipfile.lock",
    ] {
        check(&[(name, "<<<<<<< HEAD\n")], "gap@1");
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(name), "something else").unwrap();
        assert!(
            Format::of(name)
                .unwrap()
                .read(&Tree::on_disk(folder.path()), &[name])
                .or_not_evaluable("")
                .is_err(),
            "{name}"
        );
    }
}
