//! The `# Source:` comments with which `helm template` says which file each manifest came from.

/// The folder of a chart that a manifest comes from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HelmSource {
    Templates,
    /// Helm installs these once, and does not count them as part of the release.
    CrdsFolder,
}

/// Each comment with its line. It holds for all documents up to the next.
pub struct HelmSources(Vec<(usize, HelmSource)>);

impl HelmSources {
    pub fn of(text: &str) -> Self {
        let source = |(line, number): (&str, usize)| {
            // A subchart is in `charts/NAME`, and a template can be in `templates/crds`.
            let path = line.strip_prefix("# Source: ")?;
            let source = match path.split('/').any(|part| part == "templates") {
                true => HelmSource::Templates,
                false if path.split('/').any(|part| part == "crds") => HelmSource::CrdsFolder,
                false => return None,
            };
            Some((number, source))
        };
        Self(text.lines().zip(1..).filter_map(source).collect())
    }

    /// The names of the top charts.
    pub fn charts(text: &str) -> impl Iterator<Item = &str> {
        let paths = text
            .lines()
            .filter_map(|line| line.strip_prefix("# Source: "));
        paths.filter_map(|path| Some(path.split_once('/')?.0))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn at(&self, line: usize) -> Option<HelmSource> {
        let above = self.0.partition_point(|(number, _)| *number <= line);
        self.0[..above].last().map(|(_, source)| *source)
    }
}

#[cfg(test)]
mod tests {
    use super::{HelmSource::*, *};

    #[test]
    fn a_comment_holds_until_the_next_and_a_crds_folder_among_templates_is_a_template() {
        let text = "a\n# Source: chart/charts/sub/crds/all.yaml\r\nb\n---\nc\n\
                    # Source: chart/templates/crds/one.yaml\nd\n  # Source: crds/in-a-text\ne";

        let sources = HelmSources::of(text);

        assert_eq!(
            [1, 3, 5, 7, 9].map(|line| sources.at(line)),
            [
                None,
                Some(CrdsFolder),
                Some(CrdsFolder),
                Some(Templates),
                Some(Templates)
            ]
        );
    }
}
