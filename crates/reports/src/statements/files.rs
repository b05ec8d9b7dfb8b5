//! A statement's page, its two CSV files, and its mail.

use anyhow::Result;

use super::Statement;
use crate::{
    Table,
    columns::{Column, Columns},
    mail::{Attachment, Letter},
    page::{self, change_in_words, number},
    usage::{Resource, Row, hours_in_words},
    write_csv,
};

/// No two projects get the same name, and none leads out of a folder, hides its file or looks like an option.
fn file_stem(project: &str) -> String {
    let mut stem = String::new();
    for byte in project.bytes() {
        if byte.is_ascii_alphanumeric()
            || byte == b'_'
            || (b".-".contains(&byte) && !stem.is_empty())
        {
            stem.push(byte.into());
        } else {
            stem += &format!("%{byte:02X}");
        }
    }
    if stem.is_empty() {
        "(none)".into()
    } else {
        stem
    }
}

fn csv_text(table: Table) -> Result<String> {
    let mut bytes = Vec::new();
    write_csv(&mut bytes, &table.header, table.rows)?;
    Ok(String::from_utf8(bytes)?)
}

impl Statement {
    /// One row for each user, and the total. Only that has the hours of the month before.
    fn users(&self) -> Table {
        let of_total = |hours: f64| move |row: &Row| row.values.is_none().then_some(hours);
        let idle = |resource: Resource| move |row: &Row| resource.idle_hours(row.shares);
        let unknown = |resource: Resource| move |row: &Row| resource.of(row.shares).unmeasured();
        let figures = [
            Column::new("coreHours", |row: &Row| row.sum.core_hours),
            Column::new("gpuHours", |row: &Row| row.sum.gpu_hours),
            Column::new("previousCoreHours", of_total(self.before.core_hours)),
            Column::new("previousGpuHours", of_total(self.before.gpu_hours)),
            Column::new("idleCoreHours", idle(Resource::Cpu)),
            Column::new("cpuUnknown", unknown(Resource::Cpu)),
            Column::new("idleGpuHours", idle(Resource::Gpu)),
            Column::new("gpuUnknown", unknown(Resource::Gpu)),
            Column::new("unusedGbHours", idle(Resource::Memory)),
            Column::new("memoryUnknown", unknown(Resource::Memory)),
        ];
        let (month, project) = (&self.month, &self.project);
        let mut columns = vec![
            Column::new("month", |_: &Row| month.clone()),
            Column::new("project", |_: &Row| project.clone()),
            Column::new("user", Row::name),
            Column::new("runs", |row: &Row| row.sum.runs),
        ];
        columns.extend(figures.map(|column| column.with_decimals(2)));
        let sums = &self.survey.sums;
        Columns::new(columns).csv(&Vec::from_iter(sums.rows().chain([sums.total_row()])))
    }

    pub fn files(&self) -> Result<Vec<Attachment>> {
        let stem = file_stem(&self.project);
        let file = |ending: &str, media_type, content| Attachment {
            name: format!("{stem}{ending}"),
            media_type,
            content,
        };
        Ok(vec![
            file(
                ".html",
                "text/html; charset=utf-8",
                page::of_statement(self)?,
            ),
            file(".csv", "text/csv; charset=utf-8", csv_text(self.users())?),
            file(
                "+jobs.csv",
                "text/csv; charset=utf-8",
                csv_text(self.survey.worst.csv())?,
            ),
        ])
    }

    pub fn letter(&self, site_text: &str) -> Result<Letter> {
        let total = self.survey.sums.total_row();
        let line = |name: &str, hours: f64, before: f64, resource: Resource| {
            let idle = match resource.idle_hours(total.shares) {
                None => "It was not measured how many were idle".to_owned(),
                idle => format!("{} were measured to be idle", hours_in_words(idle)),
            };
            format!(
                "{name}: {}, {}. {idle}.",
                number(hours),
                change_in_words(hours, before)
            )
        };
        let lines = [
            "Hello,\n".to_owned(),
            format!("These are your group's hours for {}.\n", self.month),
            line(
                "Core-hours",
                total.sum.core_hours,
                self.before.core_hours,
                Resource::Cpu,
            ),
            line(
                "GPU-hours",
                total.sum.gpu_hours,
                self.before.gpu_hours,
                Resource::Gpu,
            ),
            "\nThe attached files have each user's part, and the jobs that left the most idle.\n"
                .to_owned(),
            site_text.trim().to_owned(),
        ];
        Ok(Letter {
            subject: self.title(),
            body: lines.join("\n").trim_end().to_owned() + "\n",
            attachments: self.files()?,
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_stays_inside_its_folder() {
        let stems =
            ["physics.theory", "../etc/x", "", "-rf", "(none)", "a+jobs"].map(super::file_stem);
        assert_eq!(
            stems,
            [
                "physics.theory",
                "%2E.%2Fetc%2Fx",
                "(none)",
                "%2Drf",
                "%28none%29",
                "a%2Bjobs"
            ]
        );
    }
}
