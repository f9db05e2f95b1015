#include "binary/bpf-programs.h"

#include <fcntl.h>
#include <inttypes.h>
#include <linux/bpf.h>
#include <sys/syscall.h>
#include <xxhash.h>

#include "base/clock.h"
#include "binary/kallsyms.h"
#include "binary/tables.h"

#define PROGRAMS_MAX 65536
#define FUNCTIONS_MAX 257 /* of one program: the verifier's limit, and an exception handler */
#define NAME_LENGTH_MAX 512
/* Between two readings of kallsyms, which so take 1% of a CPU at worst. */
#define CONFIRM_NSEC (10 * NSEC_PER_SEC)

struct program {
	uint64_t address;
	uint64_t since;
	uint32_t size;
	bool in_doubt; /* then `name` may be only the start of its name */
	bool is_own;
	char *name;
	struct binary *binary; /* made for its first sample, which most programs never get */
};

struct bpf_programs {
	int root;
	struct program *all; /* by address, without overlap */
	size_t count;
	size_t capacity;
	uint64_t next_confirmation;
};

struct bpf_programs *bpf_programs_new(const char *root)
{
	struct bpf_programs *programs = calloc(1, sizeof(*programs));

	if (programs)
		programs->root = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
	return programs;
}

static void program_deinit(struct program *program)
{
	free(program->name);
	binary_unref(program->binary);
}

void bpf_programs_free(struct bpf_programs *programs)
{
	for (size_t i = 0; i < programs->count; i++)
		program_deinit(&programs->all[i]);
	free(programs->all);
	closep(&programs->root);
	free(programs);
}

/* The position of the first program that ends after `address`. */
static size_t rank(const struct bpf_programs *programs, uint64_t address)
{
	size_t low = 0, high = programs->count;

	while (low < high) {
		size_t middle = (low + high) / 2;

		if (programs->all[middle].address + programs->all[middle].size <= address)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

static struct program *find(const struct bpf_programs *programs, uint64_t address)
{
	size_t i = rank(programs, address);

	return i < programs->count && programs->all[i].address <= address ? &programs->all[i]
									  : NULL;
}

bool bpf_programs_overlap(const struct bpf_programs *programs, uint64_t first, uint64_t last)
{
	size_t i = rank(programs, first);

	return i < programs->count && programs->all[i].address <= last;
}

void bpf_programs_set(struct bpf_programs *programs, uint64_t address, uint32_t size,
		      const char *name, uint64_t time)
{
	if (address == 0 || size == 0 || address + size < address ||
	    !ARRAY_RESERVE(programs->all, programs->capacity, programs->count + 1))
		return;

	struct program *all = programs->all;
	size_t first = rank(programs, address), end = first;

	while (end < programs->count && all[end].address < address + size)
		program_deinit(&all[end++]);

	/* The kernel also reports the pages of kprobes and ftrace, which are no functions. */
	bool is_wanted =
		name && startswith(name, "bpf_") && programs->count - (end - first) < PROGRAMS_MAX;
	char *copy = is_wanted ? strndup(name, NAME_LENGTH_MAX) : NULL;
	size_t next = first + (copy != NULL);

	memmove(all + next, all + end, (programs->count - end) * sizeof(*all));
	programs->count = next + (programs->count - end);
	if (copy)
		all[first] = (struct program){ address, time, size, .name = copy };
}

void bpf_programs_doubt(struct bpf_programs *programs)
{
	for (size_t i = 0; i < programs->count; i++)
		programs->all[i].in_doubt = !programs->all[i].is_own;
}

/* A name starts with a hash of the function's instructions. The rest comes with confirmation. */
static void list_functions(struct bpf_programs *programs, int fd, const char *own_function)
{
	uint64_t addresses[FUNCTIONS_MAX] = { 0 }, tags[FUNCTIONS_MAX] = { 0 };
	uint32_t sizes[FUNCTIONS_MAX] = { 0 };
	struct bpf_prog_info info;
	union bpf_attr request;
	char name[64];

	memset(&info, 0, sizeof(info));
	info.nr_jited_ksyms = info.nr_jited_func_lens = info.nr_prog_tags = FUNCTIONS_MAX;
	info.jited_ksyms = (uintptr_t)addresses;
	info.jited_func_lens = (uintptr_t)sizes;
	info.prog_tags = (uintptr_t)tags;
	memset(&request, 0, sizeof(request));
	request.info.bpf_fd = fd;
	request.info.info_len = sizeof(info);
	request.info.info = (uintptr_t)&info;
	if (syscall(SYS_bpf, BPF_OBJ_GET_INFO_BY_FD, &request, sizeof(request)) < 0)
		return;
	/* The first function is named after the whole program. */
	memcpy(tags, info.tag, sizeof(info.tag));
	for (size_t i = 0; i < MIN(info.nr_jited_ksyms, FUNCTIONS_MAX); i++) {
		bool is_own = own_function && i == 0;

		snprintf(name, sizeof(name), "bpf_prog_%016" PRIx64 "%s%s", be64toh(tags[i]),
			 is_own ? "_" : "", is_own ? own_function : "");
		bpf_programs_set(programs, addresses[i], sizes[i], name, 0);

		struct program *program = find(programs, addresses[i]);

		if (program)
			program->is_own = is_own;
	}
}

void bpf_programs_add_own(struct bpf_programs *programs, int fd, const char *function)
{
	list_functions(programs, fd, function);
}

void bpf_programs_disown(struct bpf_programs *programs)
{
	for (size_t i = 0; i < programs->count; i++)
		programs->all[i].is_own = false;
	bpf_programs_doubt(programs);
}

void bpf_programs_list(struct bpf_programs *programs)
{
	union bpf_attr request;

	memset(&request, 0, sizeof(request));
	for (size_t i = 0; i < PROGRAMS_MAX &&
			   syscall(SYS_bpf, BPF_PROG_GET_NEXT_ID, &request, sizeof(request)) == 0;
	     i++) {
		request.prog_id = request.next_id; /* the same field as start_id */
		request.next_id = 0;

		AUTO_CLOSE int fd =
			syscall(SYS_bpf, BPF_PROG_GET_FD_BY_ID, &request, sizeof(request));

		if (fd >= 0)
			list_functions(programs, fd, NULL);
	}
	bpf_programs_doubt(programs);
}

static bool confirm_one(void *userdata, const struct kallsym *symbol)
{
	struct program *program =
		streq(symbol->module, "bpf") ? find(userdata, symbol->address) : NULL;

	if (!program || !program->in_doubt || program->address != symbol->address ||
	    !startswith(symbol->name, program->name))
		return true;

	char *name = strndup(symbol->name, NAME_LENGTH_MAX);

	if (name) {
		free(program->name);
		program->name = name;
		program->in_doubt = false;
	}
	return true;
}

/* Settles every doubt, by forgetting the programs that kallsyms does not show. */
static void confirm(struct bpf_programs *programs)
{
	size_t kept = 0;

	(void)kallsyms_read(programs->root, confirm_one, programs);
	for (size_t i = 0; i < programs->count; i++)
		if (programs->all[i].in_doubt)
			program_deinit(&programs->all[i]);
		else
			programs->all[kept++] = programs->all[i];
	programs->count = kept;
}

static struct binary *make_binary(const struct program *program)
{
	CLEANUP(draft_deinit) struct draft draft = { 0 };
	CLEANUP(tables_deinit) struct tables tables = { 0 };
	size_t length = strlen(program->name);
	XXH128_hash_t hash = XXH3_128bits(program->name, length);

	/* All have one path and count from 0, so only this keeps their addresses apart. */
	draft_set_build_id(&draft, &hash, sizeof(hash));
	draft.header.flags = OBJECT_CONTENT_HASH;
	draft_add_symbol(&draft, TABLE_FUNCTIONS, (struct extent){ 0, program->size },
			 program->name, length);
	return draft_finish(&draft, &tables) < 0 ? NULL : binary_new("[bpf]", &tables);
}

struct binary *bpf_programs_locate(struct bpf_programs *programs, uint64_t address, uint64_t time,
				   uint64_t *ret_relative)
{
	struct program *program = find(programs, address);

	if (program && program->in_doubt && time >= programs->next_confirmation) {
		programs->next_confirmation = time + CONFIRM_NSEC;
		confirm(programs);
		program = find(programs, address);
	}
	if (!program || program->in_doubt || time < program->since)
		return NULL;
	if (!program->binary)
		program->binary = make_binary(program);
	if (program->binary)
		*ret_relative = address - program->address;
	return program->binary;
}
