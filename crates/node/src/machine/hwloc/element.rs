//! One object of an hwloc topology, and its XML.

use muster_model::CpuSet;
use std::fmt::{Display, Write};

/// One object of the XML that is being written.
#[derive(Debug, Default)]
pub struct Element {
    pub kind: String,
    /// Empty for a device.
    pub cpus: CpuSet,
    /// The memory nodes that are local to those CPUs.
    pub nodes: CpuSet,
    attributes: String,
    /// Written ahead of the children.
    content: String,
    pub children: Vec<Self>,
}

impl Element {
    pub fn new(kind: impl Into<String>, cpus: CpuSet) -> Self {
        Self { kind: kind.into(), cpus, ..Self::default() }
    }

    pub fn with(mut self, name: &str, value: impl Display) -> Self {
        let _ = write!(self.attributes, " {name}=\"{}\"", escaped(value));
        self
    }

    pub fn with_info(mut self, name: &str, value: impl Display) -> Self {
        let _ = writeln!(self.content, "<info name=\"{name}\" value=\"{}\"/>", escaped(value));
        self
    }

    pub fn is_die(&self) -> bool {
        self.attributes.contains("subtype=\"Die\"")
    }

    /// Puts `new` below the innermost object that holds its CPUs. Objects must come from the outermost inwards. `None`
    /// if it lies across another.
    pub fn nest(&mut self, new: Self) -> Option<()> {
        match self.children.iter_mut().find(|child| child.cpus.intersects(&new.cpus)) {
            Some(child) => new.cpus.is_subset(&child.cpus).then(|| child.nest(new))?,
            None => {
                let at = self.children.partition_point(|child| child.cpus.first() < new.cpus.first());
                self.children.insert(at, new);
                Some(())
            }
        }
    }

    /// The outermost object below this one that has just these CPUs, or else the innermost that holds them.
    pub fn place_for(&mut self, cpus: &CpuSet) -> &mut Self {
        let can_hold = |child: &Self| !["PU", "NUMANode"].contains(&&*child.kind) && cpus.is_subset(&child.cpus);
        match self.children.iter().position(can_hold) {
            Some(at) if self.children[at].cpus == *cpus => &mut self.children[at],
            Some(at) => self.children[at].place_for(cpus),
            None => self,
        }
    }

    /// `count` numbers the objects.
    pub fn write(&self, xml: &mut String, count: &mut u32) {
        *count += 1;
        let _ = write!(xml, "<object type=\"{}\"{} gp_index=\"{count}\"", self.kind, self.attributes);
        if !self.cpus.is_empty() {
            for (name, set) in [("cpuset", mask(&self.cpus)), ("nodeset", mask(&self.nodes))] {
                let _ = write!(xml, " {name}=\"{set}\" complete_{name}=\"{set}\"");
            }
        }
        let _ = write!(xml, ">\n{}", self.content);
        for child in &self.children {
            child.write(xml, count);
        }
        xml.push_str("</object>\n");
    }
}

/// In words of 32 bits, the highest first.
pub fn mask(set: &CpuSet) -> String {
    let words = set.words().iter().rev().flat_map(|word| [word >> 32, word & 0xffff_ffff]);
    let words: Vec<_> = words.skip_while(|&word| word == 0).map(|word| format!("{word:#x}")).collect();
    if words.is_empty() { "0x0".into() } else { words.join(",") }
}

fn escaped(value: impl Display) -> String {
    let text = value.to_string().replace(char::is_control, "");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
