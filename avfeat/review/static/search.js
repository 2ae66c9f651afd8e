// What is being searched for. The grid ranks by it, and a video's own view draws its curve.

export const search = { current: { prompt: "", said: "", sound: "", learn: true } };
