enum { N = 96, K = 10, D = 16 };
void kernel(const float (*restrict p)[D], const float (*restrict centre)[D], int *restrict nearest) {
    for (int i = 0; i < N; i++) {
        float best = 1e30f;
        int at = 0;
        for (int c = 0; c < K; c++) {
            float distance = 0;
            for (int d = 0; d < D; d++) distance += (p[i][d] - centre[c][d]) * (p[i][d] - centre[c][d]);
            if (distance < best) best = distance, at = c;
        }
        nearest[i] = at;
    }
}
