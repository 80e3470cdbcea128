enum { N = 1000 };
void kernel(const float (*restrict m)[4], const float (*restrict p)[3], float (*restrict q)[2]) {
    for (int i = 0; i < N; i++) {
        float moved[3];
        for (int r = 0; r < 3; r++) moved[r] = m[r][0] * p[i][0] + m[r][1] * p[i][1] + m[r][2] * p[i][2] + m[r][3];
        if (moved[2] > 0.5f) q[i][0] = moved[0] / moved[2], q[i][1] = moved[1] / moved[2];
        else q[i][0] = q[i][1] = -1;
    }
}
