//! The Python extension module: one submodule for each family of kernels.

mod arrays;
mod call;
mod cluster;
mod cobra;
mod factorization;
mod kfc;
mod kfc_boost;
mod kfc_kernel;
mod ranks;
mod trees;

use pyo3::prelude::*;

#[pymodule]
fn _consensio_native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    add_family(module, "factorization", factorization::register)?;
    add_family(module, "kfc_boost", kfc_boost::register)?;
    add_family(module, "kfc", kfc::register)?;
    add_family(module, "cobra", cobra::register)?;
    add_family(module, "kfc_kernel", kfc_kernel::register)?;
    add_family(module, "cluster", cluster::register)?;
    add_family(module, "ranks", ranks::register)?;
    add_family(module, "trees", trees::register)
}

fn add_family(
    parent: &Bound<'_, PyModule>,
    name: &str,
    register: fn(&Bound<'_, PyModule>) -> PyResult<()>,
) -> PyResult<()> {
    let path = format!("consensio._consensio_native.{name}");
    let family = PyModule::new(parent.py(), &path)?;
    register(&family)?;
    // Register the submodule in `sys.modules`, the only place where `import` can find it.
    parent
        .py()
        .import("sys")?
        .getattr("modules")?
        .set_item(path, &family)?;
    parent.add(name, family)
}
