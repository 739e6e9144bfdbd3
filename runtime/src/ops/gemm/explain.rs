//! Explains the selector's choice for a GEMM.

use super::{Gemm, plan};
use crate::device::{DeviceDescription, Tensor};
use crate::error::Result;
use crate::select::cost::Rates;
use crate::select::{Candidate, Detour, Explanation};

impl Candidate {
    /// The modelled time of the kernel alone under `rates`, for fitting the cost model.
    #[doc(hidden)]
    pub fn kernel_us_at(&self, rates: &Rates) -> f64 {
        let (workload, resident) = &self.workload;
        workload.us_at(rates, *resident, self.split)
    }
}

impl Gemm<'_> {
    /// Ranks the candidates for the GEMM into `d`, with reasons. It loads and runs nothing.
    pub fn explain<D>(&self, d: &Tensor<D>) -> Result<Explanation> {
        self.explain_for(d, self.a.device().description())
    }

    /// Like [`explain`](Self::explain), for a device that need not be present. The tensors may be placeholders.
    ///
    /// ```
    /// use tilewright::{DType, DeviceDescription, Gemm, Tensor};
    ///
    /// let matrix = |shape: [usize; 2]| Tensor::placeholder(DType::BF16, shape);
    /// let (x, weight, y) = (matrix([16, 4096])?, matrix([14336, 4096])?, matrix([16, 14336])?);
    /// let explanation = Gemm::new(&x, &weight.t()).explain_for(&y, &DeviceDescription::h200())?;
    /// let chosen = &explanation.candidates[0];
    /// println!("{chosen}: {:.1} us, {}", chosen.modelled_us, chosen.reason);
    /// # Ok::<(), tilewright::Error>(())
    /// ```
    pub fn explain_for<D>(&self, d: &Tensor<D>, device: &DeviceDescription) -> Result<Explanation> {
        let d = d.as_any();
        self.check(d)?;
        self.selection(d).explain(device, |candidate| self.detours(d, candidate))
    }

    /// Selects without the cache of choices, to benchmark the selector's host time.
    #[doc(hidden)]
    pub fn select_afresh(&self, d: &Tensor) -> Option<&'static str> {
        self.selection(d).choose_among(self.family.variants).map(|choice| choice.variant.name)
    }

    /// The matrices that `candidate` cannot load or store in place with TMA.
    fn detours(&self, d: &Tensor, candidate: &Candidate) -> Vec<Detour> {
        let [of_a, of_b, of_d] = plan::orders(candidate.variant, candidate.swapped);
        let copies = [of_a, of_b].into_iter().enumerate().filter_map(|(operand, order)| {
            let name = self.names[operand];
            Some(Detour { note: self.repack(operand, order)?.describe(name), brief: format!("copies {name}") })
        });
        let (name, (workload, resident)) = (self.names[2], &candidate.workload);
        let store =
            plan::strided_store(d, candidate.choice, workload.uses_reduction_kernel(*resident, candidate.split));
        let store = store.filter(|_| self.family.strips.is_none()).map(|cause| Detour {
            brief: format!("stores {name} without TMA"),
            note: format!("{name} is stored without TMA, which is slower, as {}", cause.describe(of_d)),
        });
        copies.chain(store).collect()
    }
}
