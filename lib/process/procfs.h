/* What /proc says of a process now. It may be gone at any moment, so every call may find nothing.
 */
#pragma once

#include "record/record.h"

typedef void (*procfs_id_fn)(void *userdata, uint32_t id);
typedef void (*procfs_mapping_fn)(void *userdata, const struct sideband_mmap *mmap);

void procfs_processes(procfs_id_fn visit, void *userdata);
void procfs_threads(uint32_t pid, procfs_id_fn visit, void *userdata);

/* Through a thread, since a main thread that has exited shows nothing. False if there are none. */
bool procfs_mappings(uint32_t pid, uint32_t tid, procfs_mapping_fn visit, void *userdata);

/* True for a kernel thread, and for a process that has ended. Costs less than any other look. */
bool procfs_runs_no_program(uint32_t pid);

/* These return memory that the caller frees, or NULL. */
char *procfs_exe(uint32_t pid, uint32_t tid);
char *procfs_comm(uint32_t pid, uint32_t tid);
char *procfs_cgroup(uint32_t pid, bool *ret_is_legacy);

/* The real uid, or ID_UNKNOWN. */
uint32_t procfs_uid(uint32_t pid);

/* One line of a maps file, which it changes and points into. */
bool procfs_parse_mapping(char *line, struct sideband_mmap *ret);

/*
 * From the text of a cgroup file, which it changes: the path that systemd manages, or NULL. It is
 * legacy if the unified hierarchy has another.
 */
const char *procfs_parse_cgroup(char *text, bool *ret_is_legacy);
