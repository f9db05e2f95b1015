/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
#pragma once

/*
 * The time of all programs on all CPUs. The daemon has it mapped, since a CPU takes no sample while
 * it looks a map up for user space.
 */
__u64 spent_nsec = 0;
