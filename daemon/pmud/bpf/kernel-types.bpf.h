/* SPDX-License-Identifier: MIT OR GPL-2.0-only */
/* What the BPF programs read of the kernel's own structures. */
#pragma once

/* Only the fields that are used. libbpf finds their offsets in the running kernel. */
#define KERNEL_TYPE __attribute__((preserve_access_index))

#ifdef __TARGET_ARCH_x86
#define USER32_CS 0x23

/* ptrace's layout, and so fixed. */
struct user_frame {
	__u64 r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di, orig_ax;
	__u64 ip, cs, flags, sp, ss;
};

struct thread_struct {
	unsigned long fsbase;
} KERNEL_TYPE;
#else
#define PSR_MODE32_BIT 0x10

struct user_frame {
	__u64 x[31];
	__u64 sp, ip, pstate;
};

struct thread_struct {
	struct {
		unsigned long tp_value;
	} uw;
} KERNEL_TYPE;
#endif

/* Read whole, which spares libbpf the search for one more type. */
struct path {
	struct vfsmount *mnt;
	struct dentry *dentry;
};

struct vfsmount {
	struct dentry *mnt_root;
} KERNEL_TYPE;

struct mount {
	struct vfsmount mnt;
	int mnt_id;
} KERNEL_TYPE;

struct inode {
	unsigned long i_ino;
} KERNEL_TYPE;

struct file {
	struct path f_path;
	struct inode *f_inode;
} KERNEL_TYPE;

struct fs_struct {
	struct path root;
} KERNEL_TYPE;

struct mm_struct {
	struct file *exe_file;
	unsigned long exec_vm;
	unsigned long start_stack;
} KERNEL_TYPE;

struct kernfs_node {
	const char *name;
} KERNEL_TYPE;

struct cgroup_subsys_state {
	struct cgroup *cgroup;
	struct cgroup_subsys_state *parent;
} KERNEL_TYPE;

struct cgroup {
	struct cgroup_subsys_state self;
	struct kernfs_node *kn;
} KERNEL_TYPE;

struct css_set {
	struct cgroup *dfl_cgrp;
} KERNEL_TYPE;

struct task_struct {
	unsigned int flags;
	int tgid;
	unsigned long min_flt;
	struct fs_struct *fs;
	struct css_set *cgroups;
	struct mm_struct *mm;
	int *clear_child_tid;
	struct robust_list_head *robust_list;
	unsigned int in_execve : 1;
	struct thread_struct thread;
} KERNEL_TYPE;

/* Newer kernels have moved that field. libbpf ignores the suffix. */
struct futex_sched_data {
	struct robust_list_head *robust_list;
} KERNEL_TYPE;

struct task_struct___grouped {
	struct futex_sched_data futex;
} KERNEL_TYPE;
