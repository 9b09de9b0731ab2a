//! A machine's GPUs.

use crate::CpuSet;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Those of [`GpuVendor::all_variables`] that are set, with their values.
pub type GpuVariables = BTreeMap<String, String>;

/// Where a machine has several makes, the earliest is the one that jobs get: the others are likely to drive a screen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum GpuVendor {
    Nvidia,
    Amd,
    Intel,
}

impl GpuVendor {
    pub const ALL: [Self; 3] = [Self::Nvidia, Self::Amd, Self::Intel];

    /// The maker of a PCI device, if the device is a GPU. `class` holds the class and the subclass.
    pub fn of_device(vendor: u16, class: u16) -> Option<Self> {
        const ACCELERATOR: u16 = 0x1200;
        match (vendor, class) {
            (0x10de, 0x0300..=0x03ff) => Some(Self::Nvidia),
            (0x1002, 0x0300..=0x03ff | ACCELERATOR) => Some(Self::Amd),
            (0x8086, 0x0300..=0x03ff) => Some(Self::Intel),
            _ => None,
        }
    }

    /// The variables that hide GPUs from the maker's runtime, in layers. Each layer counts within what the one before
    /// it left, and obeys the first of its variables that is set.
    pub fn variables(self) -> &'static [&'static [&'static str]] {
        match self {
            Self::Nvidia => &[&["CUDA_VISIBLE_DEVICES"]],
            Self::Amd => &[&["ROCR_VISIBLE_DEVICES"], &["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"]],
            Self::Intel => &[&["ZE_AFFINITY_MASK"]],
        }
    }

    /// Says whether Intel's runtime counts cards, under `COMPOSITE`, or else their tiles.
    pub const HIERARCHY: &str = "ZE_FLAT_DEVICE_HIERARCHY";

    /// Every maker's variables, and [`Self::HIERARCHY`]. A name may come twice.
    pub fn all_variables() -> impl Iterator<Item = &'static str> {
        let layers = Self::ALL.into_iter().flat_map(Self::variables);
        layers.flat_map(|layer| layer.iter().copied()).chain([Self::HIERARCHY])
    }

    /// The setting that makes the runtime number GPUs by their PCI addresses.
    pub fn pci_order(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::Nvidia => Some(("CUDA_DEVICE_ORDER", "PCI_BUS_ID")),
            Self::Amd => None,
            Self::Intel => Some(("ZE_ENABLE_PCI_ID_DEVICE_ORDER", "1")),
        }
    }
}

/// A card, or a partition of one that its runtime takes for a device of its own.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Gpu {
    pub vendor: GpuVendor,
    /// As the runtime's variable would spell it, such as `GPU-5e2a...`.
    pub uuid: Option<String>,
    /// The OS indexes of the hardware threads beside it.
    pub cpus: CpuSet,
    /// Intel's larger cards have several, which may count as devices.
    pub tiles: u32,
}

impl Gpu {
    pub fn new(vendor: GpuVendor, uuid: Option<String>, cpus: CpuSet) -> Self {
        Self { vendor, uuid, cpus, tiles: 1 }
    }

    /// Whether it is an instance of NVIDIA's MIG, which has no number.
    pub fn is_mig_instance(&self) -> bool {
        self.uuid.as_ref().is_some_and(|uuid| uuid.starts_with("MIG-"))
    }
}
