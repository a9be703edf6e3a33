//! Folders that stand alone: a new case to fill in, and a case that reproduces without onus.

use std::path::Path;

use onus_core::json::json;
use onus_core::text::markdown;
use onus_core::{Error, Result};

use crate::judge::{CAVEAT, Judged};
use crate::model::lay_out;

fn write_all(folder: &Path, files: &[(&str, &str)]) -> Result<()> {
    if folder.is_file() || folder.read_dir().is_ok_and(|mut entries| entries.next().is_some()) {
        return Err(Error::refused("exists", format!("{} is not an empty folder", folder.display())));
    }
    onus_files::create_folder(folder)?;
    files.iter().try_for_each(|(name, text)| onus_files::write(&folder.join(name), text.as_bytes()))
}

pub fn scaffold(folder: &Path, today: &str) -> Result<()> {
    let model = |mean: &str| {
        format!(
            "import json\nimport sys\n\nfor line in sys.stdin:\n    numbers: list[int] = json.loads(line)\n    print(json.dumps({mean}))\n"
        )
    };
    let case = format!(
        "defect = \"The mean of an empty list crashes.\"\nboundaries = [\"Only lists of integers are modelled.\"]\nreferences = []\nreviewed = {today}\n\
         synthetic = true\nfixtures = \"fixtures.json\"\n\n[previous]\ncommand = [\"python3\", \"previous.py\"]\n\n[corrected]\ncommand = [\"python3\", \"corrected.py\"]\n"
    );
    let fixtures = json!({"vectors": [{"id": "control", "input": [1, 3], "corrected": 2}, {"id": "empty", "input": [], "corrected": {"rejected": "empty"}}]});
    let corrected = model("sum(numbers) / len(numbers) if numbers else {\"rejected\": \"empty\"}");
    write_all(
        folder,
        &[
            ("case.toml", &case),
            ("fixtures.json", &format!("{fixtures:#}\n")),
            ("previous.py", &model("sum(numbers) / len(numbers)")),
            ("corrected.py", &corrected),
        ],
    )
}

pub fn export(judged: &Judged<'_>, folder: &Path) -> Result<()> {
    let case = judged.case;
    if case.builtin.is_none() && case.models().take(2).any(|(_, spec)| spec.command.is_empty()) {
        return Err(Error::not_evaluable(
            "cannot-export",
            "calling a function of a binary needs onus; wrap it in a command to export it",
        ));
    }
    let mut described = judged.json();
    described["timeout"] = json!(case.timeout.unwrap_or(10));
    for (name, spec) in case.models().take(2) {
        described["models"][&name] = match case.builtin {
            Some(builtin) => json!({"folder": ".", "build": [], "command": ["python3", "models.py", builtin, name]}),
            None => json!({"folder": name, "build": spec.build, "command": spec.command}),
        };
    }
    let readme = format!(
        "# {}\n\n{}\n\nRun `python3 reproduce.py`. It runs both models, with no sandbox, and compares with `fixtures.json`.\n\n{CAVEAT} {}\n",
        markdown(&case.name),
        markdown(&case.defect),
        case.notice().unwrap_or_default()
    );
    let fixtures = format!("{described:#}\n");
    let mut files = vec![
        ("README.md", &readme[..]),
        ("fixtures.json", &fixtures),
        ("reproduce.py", include_str!("../assets/reproduce.py")),
    ];
    files.extend(case.builtin.map(|_| ("models.py", include_str!("../assets/models.py"))));
    write_all(folder, &files)?;
    case.models()
        .take(2)
        .filter(|_| case.builtin.is_none())
        .try_for_each(|(name, spec)| lay_out(case, spec, &std::path::absolute(folder.join(name))?).map(drop))
}
