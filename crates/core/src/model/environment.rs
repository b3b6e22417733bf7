//! What a profile may record of the environment.

pub fn is_named_like_a_secret(name: &str) -> bool {
    const SECRET: [&str; 8] = ["SECRET", "TOKEN", "PASSW", "PASSPHRASE", "KEY", "CRED", "AUTH", "COOKIE"];
    // An InfiniBand partition key is an address, and an important setting.
    let upper = name.to_uppercase().replace("PKEY", "");
    SECRET.iter().any(|word| upper.contains(word))
        || upper.split(['_', '-']).any(|word| word == "PASS" || word == "PWD")
}

/// Whether an environment variable tunes a communication library and is safe to record.
pub fn is_tuning_variable(name: &str) -> bool {
    const TUNING: [&str; 17] = [
        "NCCL_",
        "RCCL_",
        "OMPI_MCA_",
        "UCX_",
        "UCC_",
        "FI_",
        "MPICH_",
        "MPIR_CVAR_",
        "I_MPI_",
        "MV2_",
        "HCOLL_",
        "SHARP_",
        "PSM2_",
        "PSM3_",
        "OFI_NCCL_",
        "CUDA_DEVICE_",
        "HSA_",
    ];
    // Launchers pass their own addresses and each rank's identity under the same prefixes.
    const WIRING: [&str; 19] = [
        "OMPI_MCA_orte_",
        "OMPI_MCA_ess",
        "OMPI_MCA_pmix",
        "OMPI_MCA_plm",
        "OMPI_MCA_initial_wdir",
        "OMPI_MCA_shmem_RUNTIME",
        "OMPI_MCA_num_procs",
        "OMPI_MCA_cpu_type",
        "OMPI_MCA_mpi_oversubscribe",
        "OMPI_MCA_rmaps_base_oversubscribe",
        "MPIR_CVAR_CH3_INTERFACE_HOSTNAME",
        "I_MPI_HYDRA_UUID",
        "I_MPI_INFO_",
        "I_MPI_PIN_INFO",
        "I_MPI_PIN_MAPPING",
        "I_MPI_INTERNAL_",
        "I_MPI_RETURN_WIN_",
        "I_MPI_BIND_WIN_",
        "I_MPI_HYDRA_TOPOLIB",
    ];
    TUNING.iter().any(|prefix| name.starts_with(prefix))
        && !WIRING.iter().any(|prefix| name.starts_with(prefix))
        && !is_named_like_a_secret(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_tuning_variables_are_recorded() {
        for name in ["NCCL_ALGO", "OMPI_MCA_btl", "UCX_TLS", "FI_PROVIDER"] {
            assert!(is_tuning_variable(name), "{name}");
        }
        for name in
            ["HOME", "HF_TOKEN", "NCCL_API_TOKEN", "FI_auth_key", "UCX_PASS", "OMPI_MCA_orte_precondition_transports"]
        {
            assert!(!is_tuning_variable(name), "{name}");
        }
    }
}
