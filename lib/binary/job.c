#include "binary/job.h"

#define DELETED " (deleted)"

static const char *copy_string(char **room, const char *text)
{
	const char *copy = *room;

	if (!text)
		return NULL;
	*room = mempcpy(*room, text, strlen(text) + 1);
	return copy;
}

struct job *job_new(const struct loader_request *request)
{
	size_t size = strlen(request->path) + strlen(request->build_id ?: "") +
		      strlen(request->symfs ?: "") + strlen(request->cgroup ?: "") + 4;
	struct job *job = calloc(1, sizeof(*job) + size);

	if (!job)
		return NULL;

	char *room = job->strings;

	job->request = *request;
	job->lasting.fd = -1;
	job->request.path = copy_string(&room, request->path);
	job->request.build_id = copy_string(&room, request->build_id);
	job->request.symfs = copy_string(&room, request->symfs);
	job->request.cgroup = copy_string(&room, request->cgroup);
	if (endswith(job->strings, DELETED))
		job->strings[strlen(job->strings) - strlen(DELETED)] = '\0';
	job->answer = binary_new_unread(job->request.path, request->build_id);
	if (!job->answer) {
		free(job);
		return NULL;
	}
	return job;
}

void job_free(struct job *job)
{
	binary_unref(job->answer);
	closep(&job->lasting.fd);
	free(job);
}

struct job *jobs_pop(struct jobs *jobs)
{
	struct job *job = TAILQ_FIRST(jobs);

	if (job)
		TAILQ_REMOVE(jobs, job, link);
	return job;
}

void jobs_free(struct jobs *jobs)
{
	for (struct job *job; (job = jobs_pop(jobs));)
		job_free(job);
}
