# shellcheck shell=sh
# Written by collscope tune. mpirun starts each rank through this, in an Open MPI that cannot load components.
rules=${OMPI_MCA_coll_tuned_dynamic_rules_filename:-/dev/null}
ranks=${OMPI_COMM_WORLD_SIZE:-}
if [ ! -r "$rules" ]; then
    echo "collscope: $(uname -n) cannot read the tuning rules, $rules. The job would hang, so it ends here." >&2
    exit 1
fi
hosts=several
[ "${OMPI_COMM_WORLD_LOCAL_SIZE:-}" != "$ranks" ] || hosts=1
hosts=${OMPI_MCA_orte_num_nodes:-$hosts}
case ${OMPI_MCA_hook_collscope_layouts:-",$ranks/$hosts,"} in
*",$ranks/$hosts,"*) ;;
*)
    export OMPI_MCA_coll_tuned_use_dynamic_rules=0
    [ "${OMPI_COMM_WORLD_RANK:-}" != 0 ] ||
        echo "collscope: $rules is not used, because it was not measured with $ranks ranks on $hosts host(s)." >&2
    ;;
esac
exec "$@"
