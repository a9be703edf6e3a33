//! Real package managers lock small projects, and then say themselves what they locked or installed.

use std::collections::BTreeSet;

use crate::support::*;
use crate::writer_support::peer;

/// Each is `name version`.
type Releases = BTreeSet<String>;

/// What onus reads in the folder `p`, without the project's own packages.
#[track_caller]
fn read_by_onus(desk: &Desk, flags: &str) -> Releases {
    let mut found = Releases::new();
    for fact in list(&desk.json(&format!("deps --repo p --all {flags}"), 0)["facts"]) {
        let detail = &fact["detail"];
        if detail["own"] != true && detail["dependency"] != "stdlib" {
            let versions = list(
                detail
                    .get("resolvedVersions")
                    .unwrap_or(&detail["declaredVersions"]),
            );
            found.extend(
                versions
                    .iter()
                    .map(|version| format!("{} {}", text(&detail["dependency"]), text(version))),
            );
        }
    }
    found
}

#[track_caller]
fn in_project(desk: &Desk, line: &str) -> String {
    desk.tool(&format!("env -C p {line}"))
}

fn with_registry(kind: &str) -> Desk {
    let desk = Desk::new();
    desk.tool(&format!("python3 {} {kind}", peer("registry.py")));
    desk
}

#[test]
fn cargo_agrees() {
    let desk = with_registry("crates");
    desk.write(
        "p/.cargo/config.toml",
        "source.crates-io.replace-with = 'here'\nsource.here.directory = '../registry'",
    );
    let needs =
        "top = '1'\nrenamed = { package = 'other', version = '1' }\nmember = { path = 'member' }";
    desk.write(
        "p/Cargo.toml",
        format!("[package]\nname = 'p'\nversion = '0.1.0'\n[workspace]\n[dependencies]\n{needs}"),
    );
    desk.write(
        "p/member/Cargo.toml",
        "[package]\nname = 'member'\nversion = '0.1.0'\n[dev-dependencies]\nleaf = '1'",
    );
    desk.write("p/src/lib.rs", "");
    desk.write("p/member/src/lib.rs", "");
    let metadata: Value = serde_json::from_str(&in_project(
        &desk,
        "cargo metadata --offline --format-version 1",
    ))
    .unwrap();
    let foreign = list(&metadata["packages"])
        .iter()
        .filter(|package| !package["source"].is_null());
    let expected: Releases = foreign
        .map(|package| format!("{} {}", text(&package["name"]), text(&package["version"])))
        .collect();
    assert_eq!(
        (read_by_onus(&desk, ""), 4),
        (expected.clone(), expected.len())
    );
}

/// The packages that really lie under `node_modules`, by their own manifests.
fn installed(desk: &Desk) -> Releases {
    let manifests = desk.tool("find p -path */node_modules/* -name package.json");
    let packages = manifests.lines().map(|path| read_json(desk.path(path)));
    packages
        .map(|package| format!("{} {}", text(&package["name"]), text(&package["version"])))
        .collect()
}

#[track_caller]
fn check_npm_client(install: &str, member_range: &str, workspace: (&str, &str)) {
    let desk = Desk::new();
    let needs = json!({"top": "^1", "leaf": "^1.10", "alias": "npm:other", "scoped": "npm:@scope/other@^1", "member": member_range});
    // Only yarn 1 takes an alias without a range.
    let needs = needs.to_string().replace(
        "npm:other",
        if install.contains("yarn/bin") {
            "npm:other"
        } else {
            "npm:other@1"
        },
    );
    let root = format!(
        r#"{{"name": "p", "private": true, "workspaces": ["member"], "dependencies": {needs}}}"#
    );
    desk.write("p/package.json", root);
    desk.write(
        "p/member/package.json",
        r#"{"name": "member", "version": "1.0.0", "devDependencies": {"deep": "1.2.0"}}"#,
    );
    desk.write(&format!("p/{}", workspace.0), workspace.1);
    in_project(
        &desk,
        &format!("python3 {} npm {install}", peer("registry.py")),
    );
    let expected = installed(&desk);
    assert_eq!(
        (read_by_onus(&desk, ""), 6),
        (expected.clone(), expected.len()),
        "{install}"
    );
    assert_eq!(
        desk.json("deps --repo p --dep alias", 0)["facts"][0]["detail"]["dependency"],
        "other"
    );
}

#[test]
fn npm_agrees_in_each_version_of_its_lockfile() {
    for version in [1, 2, 3] {
        check_npm_client(
            "npm install",
            "*",
            (".npmrc", &format!("lockfile-version={version}")),
        );
    }
}

#[test]
fn both_yarns_agree() {
    check_npm_client(&node_peer("yarn/bin/yarn.js"), "1.0.0", ("yarn.lock", ""));
    check_npm_client(
        &node_peer("@yarnpkg/cli-dist/bin/yarn.js"),
        "workspace:*",
        ("yarn.lock", ""),
    );
}

#[test]
fn pnpm_agrees() {
    let install = format!("{} install", node_peer("pnpm/bin/pnpm.cjs"));
    check_npm_client(
        &install,
        "workspace:*",
        ("pnpm-workspace.yaml", "packages: [member]"),
    );
}

#[test]
fn go_agrees_on_old_and_new_modules_and_on_a_workspace() {
    let desk = with_registry("modules");
    let [registry, cache] = ["registry", "cache"].map(|name| desk.path(name).display().to_string());
    let go = |line: &str| {
        in_project(
            &desk,
            &format!(
                "env GOPROXY=file://{registry} GOMODCACHE={cache} GOFLAGS=-modcacherw GOSUMDB=off go {line}"
            ),
        )
    };
    let listed = || -> Releases {
        let lines = go(
            "list -m -f '{{if not .Main}}{{with or .Replace .}}{{.Path}} {{.Version}}{{end}}{{end}}' all",
        );
        lines.lines().map(str::to_owned).collect()
    };
    desk.write("p/a.go", "package p\nimport _ \"example.org/top\"\n");
    for release in ["1.16", "1.18"] {
        desk.write(
            "p/go.mod",
            format!(
                "module p\ngo {release}\nreplace example.org/deep => example.org/deep v1.2.0\n"
            ),
        );
        go("mod tidy");
        assert_eq!(
            (read_by_onus(&desk, ""), 3),
            (listed(), listed().len()),
            "{release}"
        );
    }
    desk.write(
        "p/tool/go.mod",
        "module tool\ngo 1.18\nrequire example.org/leaf v1.10.0\n",
    );
    go("work init . tool");
    assert!(listed().contains("example.org/leaf v1.10.0"));
    assert_eq!(read_by_onus(&desk, ""), listed());
}

#[test]
fn pip_and_uv_agree() {
    let desk = with_registry("wheels");
    let offline = "--no-index --find-links ../registry";
    let by_pip = |file: &str| -> Releases {
        let install = format!(
            "python3 -m pip install -q --isolated --dry-run --ignore-installed --report - {offline} -r {file}"
        );
        let report: Value = serde_json::from_str(&in_project(&desk, &install)).unwrap();
        let packages = list(&report["install"])
            .iter()
            .map(|package| &package["metadata"]);
        packages
            .map(|package| format!("{} {}", text(&package["name"]), text(&package["version"])))
            .collect()
    };
    desk.write(
        "p/requirements.txt",
        "--pre -r more/base.txt\n../registry/other-1.3.0-py3-none-any.whl\ndeep\n",
    );
    desk.write(
        "p/more/base.txt",
        "top \\\n  ==1.0.0 ; python_version > '3'  # why\n-c pins.txt\n",
    );
    desk.write("p/more/pins.txt", "leaf==1.0.0\ndeep (==1.2.0)\nunused<2\n");
    let expected = by_pip("requirements.txt");
    assert_eq!(
        (read_by_onus(&desk, ""), 4),
        (expected.clone(), expected.len())
    );

    desk.write(
        "p/pyproject.toml",
        "[project]\nname = 'p'\nversion = '0.1'\nrequires-python = '>=3'\ndependencies = ['top', 'other']",
    );
    let uv = format!(
        "python3 -m uv export -q --no-config --no-cache --offline --no-emit-project {offline} -o"
    );
    in_project(&desk, &format!("{uv} requirements-uv.txt"));
    in_project(&desk, &format!("{uv} pylock.toml"));
    for file in ["uv.lock", "pylock.toml", "requirements-uv.txt"] {
        assert_eq!(
            read_by_onus(&desk, &format!("--lockfile {file}")),
            by_pip("requirements-uv.txt"),
            "{file}"
        );
    }
}
