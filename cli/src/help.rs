//! The first page of help, with the commands under headings. Clap can only list them.

use clap::Command;

const GROUPS: [(&str, &str); 7] = [
    ("Set up", "doctor template completions manual"),
    ("Run jobs", "run submit wait results logs download retry pause resume cancel remove move"),
    ("Keep sandboxes, services and configuration", "sandbox pool token key service config"),
    ("See what happens", "jobs status why cells workers health dashboard metrics"),
    ("Read the reports", "usage events views compact retention"),
    ("Run a cell", "planner worker gateway autoscale local"),
    ("Operate a fleet", "tenant cordon uncordon drain cell brake format replay"),
];

pub(crate) fn grouped(holdfast: Command) -> Command {
    let (heading, literal) =
        (holdfast.get_styles().get_header(), holdfast.get_styles().get_literal());
    let width = holdfast.get_subcommands().map(|it| it.get_name().len()).max().unwrap_or(0);
    let mut page = "{about}\n\n{usage-heading} {usage}\n".to_owned();
    for (title, names) in GROUPS {
        page += &format!("\n{heading}{title}:{heading:#}\n");
        for command in names.split(' ').filter_map(|name| holdfast.find_subcommand(name)) {
            let (name, about) =
                (command.get_name(), command.get_about().cloned().unwrap_or_default());
            page += &format!("  {literal}{name:width$}{literal:#}  {about}\n");
        }
    }
    page += &format!("\n{heading}Options:{heading:#}\n{{options}}{{after-help}}");
    holdfast.help_template(page)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn each_command_is_under_one_heading() {
        let holdfast = crate::Arguments::command();
        let page = super::grouped(holdfast.clone()).render_help().to_string();
        for command in holdfast.get_subcommands() {
            let start = format!("  {} ", command.get_name());
            let lines = page.lines().filter(|line| line.starts_with(&start)).count();
            assert_eq!(lines, usize::from(!command.is_hide_set()), "{start}");
        }
    }
}
